from nbmem.libraries.rows import Reader, Sizing

_DECODED = "An image is decoded whole on first use. For a JPEG, call `draft` first to decode it at a smaller size."

ROWS = (
    *(Reader(f"PIL.ImageFile.ImageFile.{name}", _DECODED, expansion=20) for name in ("load", "load_prepare")),
    Sizing(
        "PIL.Image.Image.resize",
        ("size",),
        "It holds both the whole original and the result, at 4 bytes for each RGB pixel.",
        "Ask for a smaller `size`. To shrink a JPEG, call `thumbnail` right after `open`.",
    ),
)
