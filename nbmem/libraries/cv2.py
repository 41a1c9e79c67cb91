from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "cv2.resize",
        ("dsize", "fx", "fy"),
        "The result has `dsize` pixels or, without it, `fx` times the width and `fy` times the height.",
        "Ask for a smaller size, or crop first. `fx` and `fy` are factors, not percentages.",
    ),
    Sizing(
        "cv2.Feature2D.detectAndCompute",
        (),
        "The detector keeps the image at many scales. SIFT starts at twice the width and height, in float32.",
        "Shrink the image first, or work on tiles. With SIFT, a lower `nfeatures` saves little.",
    ),
)
