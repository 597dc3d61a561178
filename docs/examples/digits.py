"""Train a small classifier on handwritten digits, and score its probabilities.

The data is the UCI optical digits set by E. Alpaydin and C. Kaynak, as shipped with scikit-learn.
Give a file name to also save a heat map (this needs Matplotlib).
"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import xpmetrics as xpm

images, digits = load_digits(return_X_y=True)
train, test, train_digits, test_digits = train_test_split(images / 16, digits, test_size=0.8, random_state=0)
proba = LogisticRegression(alpha=10).fit(train, train_digits).predict_proba(test)

counts = xpm.ConfusionMatrix(10).update(test_digits, proba=proba)

print("Fraction of each true digit (row) that got each prediction (column):")
print(np.array2string(counts.to_array(normalize="true"), precision=2, floatmode="fixed"))
print(f"\n{counts.report()}")
print("Most confused:", *(f"{c.true} as {c.predicted} ({c.count})" for c in counts.most_confused(3)))
print("Kernel tier:", xpm.kernel_tier(proba))

if len(sys.argv) > 1:
    xpm.plot.confusion_matrix(counts, normalize="true").figure.savefig(sys.argv[1], dpi=80)
