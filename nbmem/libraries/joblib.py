from nbmem.libraries.builtins import PICKLE
from nbmem.libraries.rows import Reader

ROWS = (Reader("joblib.load", PICKLE, expansion=3, format="pickle"),)
