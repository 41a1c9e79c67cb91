from nbmem.libraries.rows import Pairwise, Sizing

ROWS = (
    Pairwise("scipy.spatial.distance.cdist"),
    Pairwise("scipy.spatial.distance.pdist"),
    Pairwise("scipy.spatial.distance_matrix"),
    Sizing(
        "scipy.linalg.svd",
        ("full_matrices",),
        "It makes both factors square, though the singular values use only a thin part of the larger one.",
        "Pass `full_matrices=False`.",
        when={"full_matrices": True, "compute_uv": True},
    ),
)
