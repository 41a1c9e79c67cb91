from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "matplotlib.backends.backend_agg.FigureCanvasAgg.get_renderer",
        ("figsize", "dpi"),
        "The picture has `figsize` times `dpi` pixels each way, and takes 4 bytes for each.",
        "Make the figure smaller or lower `dpi`, or save it as PDF or SVG.",
    ),
    Sizing(
        "matplotlib.axes.Axes.hist",
        ("bins", "histtype"),
        "It draws a bar for every bin of every column, and takes each column of a 2-D array as its own data set.",
        'Flatten an image with `ravel()`, give `bins` as a small number, or pass `histtype="step"`.',
    ),
    Sizing(
        "matplotlib.axes.Axes.pcolor",
        (),
        "It makes a polygon for every cell.",
        "Use `pcolormesh` or, for a regular grid, `imshow`.",
    ),
)
