"""Solvers of the SVM dual. They know nothing of labels, weights or estimators.

With c = y * alpha, the dual is

    maximise  t·c - cᵀKc / 2   subject to  lower <= c <= upper  and  sum(c) = 0.

Its gradient is the residual r = t - Kc. At the optimum no multiplier that can rise has
a larger residual than one that can fall; the KKT violation is the largest such excess.
"""
