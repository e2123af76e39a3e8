"""The solver of every model's dual. It knows nothing of classes, margins or targets.

    maximise  t·c - cᵀKc / 2
    subject to  lower <= c <= upper,  and each group's sum of c staying fixed.

The gradient is the residual r = t - Kc. At the optimum, no multiplier that can rise has
a larger residual than one in its group that can fall. The KKT violation is the largest
such excess. A group's offset, the Lagrange multiplier of its sum, is the residual that
its free multipliers share. Start reading at `solve.py`.
"""
