"""The public codec: `convert`'s encodings, with refusals that read like every other."""

from typing import Any

from specbridge.convert.coder import Coder
from specbridge.convert.misfit import Misfit
from specbridge.convert.spaces import MaxItems, space_coder
from specbridge.mismatch.refusals import Gate, refusal


class Codec:
    """Turns the values of one space into arrays that fit its spec, and back, without loss."""

    def __init__(self, coder: Coder) -> None:
        self._coder = coder
        self._values = Gate(coder)
        self._arrays = Gate(Coder(coder.encoded))

    def encode(self, value: Any) -> Any:
        """A nest of new arrays. Raises `SpecMismatchError` where a value would be changed."""
        return self._coder.layout.pack([array.copy() for array in self._values.admit(value)])

    def decode(self, arrays: Any) -> Any:
        """The value that a nest of arrays or tensors stands for."""
        try:
            return self._coder.decode([array.copy() for array in self._arrays.admit(arrays)])
        except Misfit as misfit:
            raise refusal(misfit) from None


def codec(space: Any, *, max_items: MaxItems = None) -> Codec:
    """The codec whose arrays fit `to_array_spec(space, max_items=max_items)`."""
    return Codec(space_coder(space, max_items))
