from nbmem.libraries.rows import Sizing

_TRAINING = (
    "Training needs a binned copy of the data and a histogram for each node, and each level can double the nodes.",
    "Lower `max_depth` or `max_bin`, and give the data as float32.",
)

ROWS = (
    Sizing("xgboost.train", ("params",), *_TRAINING),
    Sizing("xgboost.XGBModel", ("max_depth", "max_bin"), *_TRAINING),
    Sizing(
        "xgboost.Booster.predict",
        ("pred_interactions",),
        "It makes a value for each pair of features, for every row and class.",
        "Explain a sample of the rows, or use `pred_contribs=True` instead.",
        when={"pred_interactions": True},
    ),
)
