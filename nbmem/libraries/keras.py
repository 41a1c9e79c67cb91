from nbmem.libraries.rows import Sizing

ROWS = (
    Sizing(
        "keras.Model.predict",
        ("batch_size",),
        "It runs `batch_size` rows at once, keeps the output of every batch, and then joins them in a copy.",
        "Lower `batch_size`, or predict a slice at a time and keep only what you need, such as the argmax.",
    ),
    Sizing(
        "keras.utils.to_categorical",
        ("num_classes",),
        "It makes a dense row for each label, with a column for every class up to the largest.",
        "Keep the labels as integers, and use the `sparse_categorical_crossentropy` loss.",
    ),
    Sizing(
        "keras.utils.pad_sequences",
        ("maxlen",),
        "It pads every sequence to `maxlen` or, without it, to the longest.",
        "Pass a `maxlen` that suits most of the sequences.",
    ),
)
