"""Gate a scikit-learn classifier in CI, then repair it, through the command line.

Naive Bayes reads handwritten digits fairly well, and is far too sure of itself.
"""

import subprocess
import sys

import polars as pl
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

VERDICTS = {0: "pass", 1: "fail", 3: "unsure"}


def howsure(command):
    print(f"\n$ howsure {command}", flush=True)
    code = subprocess.run([sys.executable, "-m", "howsure", *command.split()]).returncode
    if code not in VERDICTS:
        sys.exit(code)
    return code


images, digits = load_digits(return_X_y=True)
x_train, x_rest, y_train, y_rest = train_test_split(images, digits, train_size=400, random_state=0)
model = GaussianNB(var_smoothing=0.05).fit(x_train, y_train)
table = pl.DataFrame(model.predict_proba(x_rest), schema=[f"p{d}" for d in model.classes_])
table = table.with_columns(label=y_rest)
table[::2].write_csv("validation.csv")
table[1::2].write_csv("test.csv")

before = howsure("audit test.csv --classes p? --gate")
howsure("fit validation.csv --classes p? -o digits.json")
howsure("apply digits.json test.csv -o repaired.csv")
after = howsure("audit repaired.csv --classes p?_repaired --gate")

print(f"\nBefore the repair: {VERDICTS[before]}, exit code {before}")
print(f"After the repair: {VERDICTS[after]}, exit code {after}")
# Seven hundred rows can show a large fault, but not that there is none: so this gate lets
# `unsure` through, and stops only on `fail`.
sys.exit(after == 1)
