from nbmem.libraries.rows import Pairwise, Reader

ROWS = (
    Reader(
        "torch.load",
        "Map the file, so that only the tensors in use are read. That needs the zip format of torch 1.6 and later.",
        'torch.load(PATH, map_location="cpu", mmap=True)',
        format="torch",
    ),
    *(Pairwise(f"torch.{name}") for name in ("cdist", "pdist", "outer", "ger", "inner", "corrcoef", "cov", "einsum")),
    Pairwise("torch.nn.functional.cosine_similarity"),
)
