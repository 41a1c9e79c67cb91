"""Realistic records for tests and screenshots. The figures are made up, and consistent with each other."""

from dataclasses import replace

from nbmem.records import (
    Account,
    Advice,
    Cell,
    DeviceAccount,
    DeviceUse,
    Edit,
    Finding,
    Fix,
    Forecast,
    History,
    Holder,
    Holders,
    HostAccount,
    HostUse,
    Incident,
    Leak,
    Limit,
    LineUse,
    Outcome,
    Part,
    Process,
    Profile,
    Reference,
    Report,
    Sample,
    Splice,
    Strength,
)
from nbmem.repair.actions.memory import Delete
from nbmem.units import GIB, MIB

STARTED = 1_750_000_000.0

OUT = (Reference("Out", "output"),)


def gib(amount):
    return int(amount * GIB)


def edit(cell, old, new):
    start = cell.source.index(old)
    return Edit(cell, (Splice(start, start + len(old), new),))


def timeline(seconds, host, workers=None, *devices, count=120):
    """Readings of functions that take the share of the time gone by to GiB."""
    shares = [step / (count - 1) for step in range(count)]
    return tuple(
        Sample(seconds * at, gib(host(at)), gib(workers(at)) if workers else 0, tuple(gib(of(at)) for of in devices))
        for at in shares
    )


VALIDATE = Cell(
    """\
def validate(model, loader):
    model.eval()
    logits = []
    # The scores of every batch, for the "confusion matrix"
    for x, _ in loader:
        logits.append(model(x.cuda()).cpu())
    return torch.cat(logits)

scores = validate(model, val_loader)""",
    count=4,
    id="validate",
)
LOAD = Cell("frame = pd.read_parquet('clicks.parquet')\nfeatures = encode(frame)\ndel frame", count=3, id="load")
TRAIN = Cell("%%memprofile\nfeatures = encode(frame)\nmodel = resnet50().cuda()\ntrain(model, loader)", 7, "train")

PROFILE = Profile(
    TRAIN,
    STARTED,
    42.0,
    HostUse(gib(1.2), gib(3.1), gib(7.4), limit=gib(12.7), limit_name="cgroup", mapped_growth=0),
    workers_peak=gib(1.4),
    devices=(DeviceUse("cuda:0", 0, gib(0.4), gib(11.2), exact=True, limit=gib(15.1)),),
    lines=(
        LineUse(2, "features = encode(frame)", gib(6.2), 0, gib(1.8), 0),
        LineUse(3, "model = resnet50().cuda()", 98 * MIB, 98 * MIB, 12 * MIB, 98 * MIB),
        LineUse(4, "train(model, loader)", 110 * MIB, gib(11.1), 90 * MIB, 312 * MIB),
        LineUse(2, "    wide = pd.get_dummies(frame['city'])", gib(4.4), 0, gib(4.4), 0, "In[2]", "encode"),
        LineUse(3, "    return wide.to_numpy(dtype='float32')", gib(1.8), 0, gib(-2.6), 0, "In[2]", "encode"),
        LineUse(3, "    for x, y in loader:", 110 * MIB, gib(11.1), 90 * MIB, 312 * MIB, "In[5]", "train", True),
    ),
    timeline=timeline(
        42.0,
        lambda at: 1.2 + 6.2 * min(1, at / 0.2) if at < 0.24 else 3.1,
        lambda at: 1.4 * min(1, (at - 0.3) / 0.05) if 0.3 < at < 0.97 else 0,
        lambda at: 0 if at < 0.27 else 0.4 if at < 0.33 or at > 0.96 else 1.2 + 10 * min(1, (at * 119) % 9 / 6),
    ),
)
RUNNING = Profile(
    VALIDATE,
    STARTED,
    38.0,
    HostUse(gib(3.1), gib(3.3), gib(3.3), limit=gib(12.7), limit_name="cgroup"),
    devices=(DeviceUse("cuda:0", gib(0.4), gib(7.6), gib(7.6), exact=True, limit=gib(15.1)),),
    timeline=timeline(38.0, lambda at: 3.1 + 0.2 * at, None, lambda at: 0.4 + 1.2 * int(at * 6)),
    running=True,
    forecast=Forecast("cuda:0", 40.0, 194 * MIB),
)
CLIMB = Profile(
    LOAD,
    STARTED,
    95.0,
    HostUse(gib(0.3), gib(12.4), gib(12.4), exact=False, limit=gib(12.7), limit_name="cgroup"),
    timeline=timeline(95.0, lambda at: 0.3 + 12.1 * at**1.6),
    failed=True,
)

HOLDERS = Holders(
    (
        Holder(("logits",), "cuda:0", gib(14.1), (), ("frame",), "list", parts=(Part("activations", gib(14.1)),)),
        Holder(("embeddings",), "disk", gib(9.5), type="memmap", shape=(3_320_000, 768), dtype="float32", made_in=2),
        Holder(
            ("features", "splits['train']"), "host", gib(1.8), (Reference("features"), Reference("splits")),
            ("variable",), "ndarray", (1_200_000, 403), "float32", made_in=3, last_used_in=7,
        ),
        Holder(("Out[2]", "_2"), "host", 740 * MIB, OUT, ("output",), "DataFrame", (1_200_000, 31), made_in=2),
        Holder(("tokens",), "host", 310 * MIB, type="list", estimated=True, made_in=1, last_used_in=1),
        Holder(
            ("model",), "cuda:0", 196 * MIB, type="ResNet",
            parts=(Part("weights", 98 * MIB), Part("gradients", 98 * MIB)), made_in=3, last_used_in=4,
        ),
    ),
    notes=("`tokens` has 4,100,000 items, so its size comes from a sample.",),
)  # fmt: skip

GPU_PARTS = (
    Part("activations", gib(14.1)),
    Part("weights", 98 * MIB),
    Part("gradients", 98 * MIB),
    Part("cache", gib(0.7)),
    Part("CUDA context", gib(0.7)),
    Part("other processes", 0),
)
ACCOUNT = Account(
    HostAccount(
        Limit("cgroup", gib(12.7), gib(5.4), kills=True),
        resident=gib(3.4),
        mapped=gib(0.3),
        workers=gib(1.4),
        shared=Limit("/dev/shm", gib(5.7), 220 * MIB, kills=False),
        parts=(Part("kernel", gib(3.1)), Part("workers", gib(1.4)), Part("other processes", gib(0.9))),
    ),
    (
        DeviceAccount(
            "cuda:0",
            "Tesla T4",
            total=gib(15.8),
            used=gib(10.9),
            own=gib(7.7),
            allocated=gib(5.9),
            reserved=gib(7.0),
            others=(Process(4182, gib(3.2), "jovyan", "python -m ipykernel_launcher", "finetune.ipynb"),),
            parts=(
                Part("weights", gib(1.3)),
                Part("gradients", gib(1.3)),
                Part("optimizer state", gib(2.6)),
                Part("other tensors", gib(0.7)),
                Part("cache", gib(1.1)),
                Part("CUDA context", gib(0.7)),
                Part("other processes", gib(3.2)),
            ),
        ),
    ),
)

NO_GRAD = Fix(
    "Run `validate()` under `torch.no_grad()`",
    "same-results",
    frees=gib(14),
    edits=(edit(VALIDATE, "def validate", "@torch.no_grad()\ndef validate"),),
    steps=("Define `validate` again", "Resume In[4] at line 9: `scores = validate(model, val_loader)`"),
)
DETACH = Fix(
    "Keep only detached outputs in `logits`",
    "same-results",
    note="Each batch still builds its graph, so this is slower than fix 1.",
    frees=gib(12.8),
    edits=(edit(VALIDATE, ".cpu()", ".detach().cpu()"),),
    steps=NO_GRAD.steps,
)
DELETE = Fix(
    "Delete `baseline`",
    "discards-data",
    note="It cannot be brought back.",
    frees=gib(0.2),
    actions=(Delete("Delete `baseline`", ("baseline",)),),
    lasting_code="del baseline",
    steps=("Delete `baseline`", NO_GRAD.steps[1]),
)

INCIDENT = Incident(
    "error",
    "gpu",
    "Out of GPU memory on cuda:0: asked for 392 MiB, with 120 MiB free of 15.8 GiB",
    VALIDATE,
    line="logits.append(model(x.cuda()).cpu())",
    location="In[4], line 6, in validate",
    findings=(
        Finding(
            "missing-no-grad",
            "`validate()` runs with gradients on, so `logits` keeps the activations of 11 batches alive: 14.1 GiB.",
            ("logits",),
            (NO_GRAD, DETACH),
            strength=Strength.CERTAIN,
            bytes=gib(14.1),
        ),
        Finding(
            "idle-objects",
            "`baseline` holds 205 MiB, and this cell does not use it.",
            ("baseline",),
            (DELETE,),
            strength=Strength.POSSIBLE,
        ),
    ),
    place="cuda:0",
    requested=392 * MIB,
    parts=GPU_PARTS,
    total=gib(15.8),
    holders=HOLDERS.at("cuda:0"),
    profile=replace(RUNNING, running=False, failed=True),
    notes=("The failed call's memory is released when the next cell starts. To look at it first, run `%debug`.",),
)
STOPPED = replace(
    INCIDENT,
    kind="stopped",
    findings=(
        replace(INCIDENT.findings[0], advice=(Advice("Score fewer rows at a time.", "validate(model, subset)"),)),
        INCIDENT.findings[1],
        Finding(
            "allocator-cache",
            "torch's cache holds 717 MiB.",
            fixes=(Fix("Empty the cache", "same-results", frees=gib(0.7)),),
        ),
    ),
    unguarded=Fix("Run again without the guard", "discards-data", "The kernel may be killed.", guarded=False),
)
DEATH = Incident(
    "kernel-death",
    "host",
    "The last kernel died at 12.4 GiB of its 12.7 GiB limit, very likely for lack of memory",
    LOAD,
    line="frame = pd.read_parquet('clicks.parquet')",
    location="In[3], line 1",
    findings=(
        Finding(
            "whole-file-load",
            "`pd.read_parquet` was reading all of `clicks.parquet`.",
            advice=(Advice("Read only the columns that you need:", "pd.read_parquet(path, columns=['user', 'city'])"),),
        ),
    ),
    total=gib(12.7),
    profile=CLIMB,
)
UNKNOWN = Incident(
    "error",
    "host",
    "Out of memory: asked for 9.0 GiB, with 7.3 GiB free of 12.7 GiB",
    Cell("result = solve(features)", count=9),
    line="result = solve(features)",
    location="In[9], line 1",
    findings=(Finding("unknown", "Nothing that was measured explains this request."),),
    requested=gib(9),
    parts=ACCOUNT.host.parts,
    total=gib(12.7),
    holders=HOLDERS.at("host"),
)

OUTCOME = Outcome((NO_GRAD,), True, "cuda:0", gib(15.7), 392 * MIB, gib(1.9), edits=NO_GRAD.edits)
REFUSED = Outcome((DELETE,), True, "host", 310 * MIB, gib(7.5), gib(1.2), exact=False)
UNHELPFUL = Outcome((DETACH,), False, "cuda:0", gib(15.7), 392 * MIB, gib(15.6), edits=DETACH.edits, in_place=True)

_APPEND = Cell("runs.append(evaluate(model))", id="append")
HISTORY = History(
    (
        Profile(Cell("import torch", 1), STARTED, 3.2, HostUse(70 * MIB, gib(0.6), gib(0.6))),
        Profile(LOAD, STARTED, 18.0, HostUse(gib(0.6), gib(1.2), gib(4.9), exact=False)),
        replace(INCIDENT.profile, forecast=None),
        PROFILE,
        *(
            Profile(replace(_APPEND, count=8 + run), STARTED, 1.4, HostUse(start, start + 400 * MIB, start + 450 * MIB))
            for run, start in enumerate(range(gib(3.1), gib(4.2), 400 * MIB))
        ),
    ),
    leaks=(Leak(replace(_APPEND, count=10), "host", 3, 400 * MIB),),
)
REPORT = Report(STARTED, ACCOUNT, HOLDERS, HISTORY, INCIDENT)

ALL = {
    "incident": INCIDENT,
    "stopped": STOPPED,
    "death": DEATH,
    "unknown": UNKNOWN,
    "fix": DETACH,
    "live-fix": DELETE,
    "outcome": OUTCOME,
    "refused": REFUSED,
    "unhelpful": UNHELPFUL,
    "running": RUNNING,
    "profile": PROFILE,
    "account": ACCOUNT,
    "holder": HOLDERS[-1],
    "holders": HOLDERS,
    "history": HISTORY,
    "report": REPORT,
}
