"""`torch.compile(model, backend="convtune")`, which fuses norms and activations into convolutions.

It is Inductor with one more pass, on the functional graph that holds both the forward and the
backward pass. Autograd, autocast and mutation are settled by then, so each rewrite only has to
compute the same values as the nodes that it replaces.

    _norms      splits each norm beside a convolution into the steps of _steps
    _products   turns each pass of a convolution into an operator that absorbs the steps beside it
    _lowering   spells out the other steps for Inductor, and settles the strides
    _operator   runs that operator, with _plain as PyTorch's rival to it
"""

from ._backend import backend

__all__ = ["backend"]
