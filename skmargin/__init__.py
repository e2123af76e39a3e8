"""Fast, exact support vector and perceptron classifiers for scikit-learn."""

from skmargin.kernel_perceptron import KernelPerceptronClassifier
from skmargin.perceptron import PerceptronClassifier
from skmargin.svc import KernelSVC
from skmargin.svc_cv import GridEdgeWarning, KernelSVCCV

__all__ = [
    "GridEdgeWarning",
    "KernelPerceptronClassifier",
    "KernelSVC",
    "KernelSVCCV",
    "PerceptronClassifier",
]
