from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "seaborn.histplot",
        ("bins", "binwidth", "discrete"),
        "It draws a bar for every bin, even if empty. Outliers or a text column can make a great many.",
        'Give `bins` as a small number, limit `binrange`, or pass `element="step"`.',
    ),
    Sizing(
        "seaborn.clustermap",
        ("row_cluster", "col_cluster"),
        "Clustering keeps the distance between each pair of rows, and each pair of columns.",
        "Plot a sample, or turn off `row_cluster` or `col_cluster` for the long side.",
    ),
    Sizing(
        "seaborn.kdeplot",
        ("gridsize",),
        "It copies the data and, with both `x` and `y`, computes a density at `gridsize` squared points.",
        "Plot a sample, or lower `gridsize`.",
    ),
)
