from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "transformers.trainer.Trainer.evaluation_loop",
        ("preprocess_logits_for_metrics", "eval_accumulation_steps"),
        "The Trainer keeps the logits of every batch for `compute_metrics` and `predict`.",
        "Give the Trainer a `preprocess_logits_for_metrics` that keeps only what the metric needs, such as the argmax. "
        "On a GPU, `eval_accumulation_steps` moves the logits to the CPU as they come.",
        gathers=True,
    ),
)
