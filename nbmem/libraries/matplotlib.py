from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "matplotlib.backends.backend_agg.FigureCanvasAgg.get_renderer",
        ("figsize", "dpi"),
        "The picture has `figsize` times `dpi` pixels each way, and takes 4 bytes for each.",
        "Make the figure smaller or lower `dpi`, or save it as PDF or SVG.",
    ),
)
