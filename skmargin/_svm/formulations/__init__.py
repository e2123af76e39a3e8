"""Each model's dual, posed for the one solver, and its solution in the model's terms.

A formulation takes a batch of training sets. Its parameters are numbers, or arrays with
a value for each set. A row of weight 0 takes no part, but still gets its `sums`. With
row weights w that add up to W:

    model      t       bounds               fixed sums
    C-SVC      y       [0, Cw] or [-Cw, 0]  0
    ν-SVC      0       [0, w] or [-w, 0]    ±νW/2, for the two classes
    ε-SVR      y ∓ ε   [0, Cw] and [-Cw, 0] 0
    ν-SVR      y       [0, Cw] and [-Cw, 0] ±CνW/2, for the two halves
    one-class  0       [0, w]               νW
"""

from skmargin._svm.formulations.classification import c_classification
from skmargin._svm.formulations.novelty import one_class
from skmargin._svm.formulations.nu_classification import nu_classification
from skmargin._svm.formulations.regression import (
    epsilon_regression,
    location_and_scale,
    nu_regression,
)
from skmargin._svm.formulations.sets import Machines, TrainingSets

__all__ = [
    "Machines",
    "TrainingSets",
    "c_classification",
    "epsilon_regression",
    "location_and_scale",
    "nu_classification",
    "nu_regression",
    "one_class",
]
