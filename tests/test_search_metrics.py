"""The searches' quick metrics against scikit-learn's scorers."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import get_scorer
from sklearn.svm import SVC, SVR

from skmargin._search.metrics import _CLASSIFICATION, _REGRESSION, quick_scores
from skmargin._search.scoring import Responses

CLASSES = np.array([-1, 1, 5, 6])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [*_CLASSIFICATION, *_REGRESSION])
@settings(max_examples=15)
@given(st.integers(0, 10_000), st.integers(4, 300), st.booleans())
def test_quick_scores_are_the_scorers(name, seed, rows, weighted):
    rng = np.random.default_rng(seed)
    if name in _REGRESSION:
        model, classes, y = SVR(), None, rng.normal(size=rows)
        outputs = given_outputs = y + rng.normal(size=(3, rows))
    else:
        model = SVC()
        classes = CLASSES[: 2 if name in ("f1", "roc_auc") else rng.integers(2, 5)]
        y = np.r_[classes, rng.choice(classes, rows - len(classes))]
        outputs = rng.integers(len(classes), size=(3, rows))
        given_outputs = classes[outputs]
        if name == "roc_auc":  # rounded, so that there are ties
            outputs = given_outputs = (y + rng.normal(size=(3, rows))).round(1)
    weights = rng.random(rows) * (np.arange(rows) % 7 != 6)
    params = {"sample_weight": weights} if weighted else {}
    expected = [
        get_scorer(name)(
            Responses(model, lambda _, one=one: one, classes), y, y, **params
        )
        for one in given_outputs
    ]
    scores = quick_scores(name, lambda _: outputs, y, params, classes)
    assert_allclose(scores, expected, rtol=1e-13, atol=1e-15)
    if not weighted and name in _CLASSIFICATION:
        assert_array_equal(scores, expected)  # or ties would be broken differently


@pytest.mark.parametrize(
    ("name", "y", "params", "classes"),
    [
        ("precision", [0, 1, 1], {}, [0, 1]),
        ("accuracy", [0, 1, 2], {}, [0, 1]),
        ("accuracy", [[0], [1], [1]], {}, [0, 1]),
        ("accuracy", [0, 1, 1], {"sample_weight": [1, -1, 1]}, [0, 1]),
        ("accuracy", [0, 1, 1], {"sample_weight": 2}, [0, 1]),
        ("accuracy", [0, 1, 1], {"normalize": False}, [0, 1]),
        ("roc_auc", [1, 1, 1], {}, [0, 1]),
        ("roc_auc", [0, 1, 2], {}, [0, 1, 2]),
        ("f1", [1, 2, 2], {}, [1, 2]),
        ("f1_macro", [0, 1, 1], {"sample_weight": [0, 1, 1]}, [0, 1]),
        ("r2", [2.0, 2.0, 2.0], {}, None),
        ("r2", [2.0, np.nan, 1.0], {}, None),
    ],
)
def test_other_input_is_left_to_the_scorer(name, y, params, classes):
    outputs = np.array([[0, 1, 1]])
    classes = None if classes is None else np.array(classes)
    assert quick_scores(name, lambda _: outputs, y, params, classes) is None
