from nbmem.libraries.rows import Pairwise, Reader, Sizing

_COPIES = ("Every repetition is a real copy.", "Where it only makes shapes match, use `expand` or broadcasting.")

ROWS = (
    Reader(
        "torch.load",
        "Map the file, so that only the tensors in use are read. That needs the zip format of torch 1.6 and later.",
        'torch.load(PATH, map_location="cpu", mmap=True)',
        format="torch",
    ),
    *(Pairwise(f"torch.{name}") for name in ("cdist", "pdist", "outer", "ger", "inner", "corrcoef", "cov", "einsum")),
    Pairwise("torch.nn.functional.cosine_similarity"),
    Sizing(
        "torch.linalg.svd",
        ("full_matrices",),
        "It makes both factors square, though the singular values use only a thin part of the larger one.",
        "Pass `full_matrices=False`.",
        when={"full_matrices": True},
    ),
    Sizing("torch.Tensor.repeat", ("repeats",), *_COPIES),
    Sizing("torch.repeat_interleave", ("repeats",), *_COPIES),
    Sizing(
        "torch.nn.functional.one_hot",
        ("num_classes",),
        "It makes an int64 for every class of every label.",
        "Keep the labels as integers, which `cross_entropy` and `nn.Embedding` take as they are.",
    ),
    Sizing(
        "torch.nn.functional.interpolate",
        ("size", "scale_factor"),
        "It resizes every channel of every sample, and a single `scale_factor` applies to each spatial axis.",
        "Ask for a smaller size, or resize fewer samples or channels at a time.",
    ),
    Sizing(
        "torch.nn.functional.unfold",
        ("kernel_size", "stride"),
        "It copies every patch, so a pixel is stored once for each patch that covers it.",
        "Raise `stride`, unfold fewer images at a time, or use `Tensor.unfold`, which makes a view.",
    ),
    Sizing(
        "torch.nn.MultiheadAttention.forward",
        ("need_weights",),
        "To return the weights, it makes a value for each pair of tokens, for every head.",
        "Pass `need_weights=False`, which lets torch use its fused attention.",
        when={"need_weights": True},
    ),
    Sizing(
        "torch.autograd.functional.jacobian",
        ("inputs", "vectorize"),
        "It makes a value for each pair of an output element and an input element, also across the rows of a batch.",
        "Pass one row at a time, or use `vjp` or `jvp` if you need only its product with a vector.",
    ),
    Sizing(
        "torch.autograd.functional.hessian",
        ("inputs", "vectorize"),
        "It makes a value for each pair of input elements.",
        "Use `vhp` if you need only its product with a vector.",
    ),
    Sizing(
        "torch.optim.LBFGS",
        ("history_size",),
        "It keeps two vectors as large as all the parameters for each of its last `history_size` steps.",
        "Lower `history_size`, which is 100 by default.",
    ),
)
