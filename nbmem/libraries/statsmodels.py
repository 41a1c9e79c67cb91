from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "statsmodels.base.model.Model.from_formula",
        ("formula",),
        "A text or `C()` term gets a dense column for each of its values, and an interaction multiplies them.",
        "Convert numbers that are stored as text, and drop or group the terms with many values.",
    ),
    Sizing(
        "statsmodels.tsa.statespace.sarimax.SARIMAX",
        ("order", "seasonal_order", "low_memory"),
        "It keeps several matrices for every time step, each growing with the square of the longest lag or season.",
        "Pass `low_memory=True` to `fit`, or model a long season with Fourier terms in `exog`.",
    ),
    Sizing(
        "statsmodels.tsa.stattools.adfuller",
        ("maxlag", "autolag"),
        "To choose the lag, it fits a regression for each one up to `maxlag`, and keeps them all.",
        "Pass a small `maxlag`, or `autolag=None`.",
    ),
)
