"""Fast, exact support vector machines and perceptrons for scikit-learn."""

from skmargin.comparison import SVCComparison, compare_with_svc
from skmargin.conversion import from_sklearn, to_sklearn
from skmargin.grid_search import KernelGridSearchCV
from skmargin.kernel_perceptron import KernelPerceptronClassifier
from skmargin.margin_display import MarginDisplay
from skmargin.nu_svc import KernelNuSVC
from skmargin.nu_svr import KernelNuSVR
from skmargin.one_class import KernelOneClassSVM
from skmargin.perceptron import PerceptronClassifier
from skmargin.randomized_search import KernelRandomizedSearchCV
from skmargin.search_display import SearchDisplay
from skmargin.svc import KernelSVC
from skmargin.svc_cv import GridEdgeWarning, KernelSVCCV
from skmargin.svr import KernelSVR

__all__ = [
    "GridEdgeWarning",
    "KernelGridSearchCV",
    "KernelNuSVC",
    "KernelNuSVR",
    "KernelOneClassSVM",
    "KernelPerceptronClassifier",
    "KernelRandomizedSearchCV",
    "KernelSVC",
    "KernelSVCCV",
    "KernelSVR",
    "MarginDisplay",
    "PerceptronClassifier",
    "SVCComparison",
    "SearchDisplay",
    "compare_with_svc",
    "from_sklearn",
    "to_sklearn",
]
