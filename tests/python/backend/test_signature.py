import itertools
import random

import pytest
import torch

from onekernel._core import dlpack


@pytest.fixture(params=["libtorch", "dlpack"])
def signature_of(request):
    class Unfamiliar(torch.Tensor):
        """Like a tensor of a PyTorch whose objects are laid out otherwise."""

        _cdata = 0

    def make(tensors):
        quick = request.param == "libtorch"
        signature = dlpack.Signature(
            torch.Tensor, tensors if quick else [it.as_subclass(Unfamiliar) for it in tensors], []
        )
        assert signature.is_quick == quick
        return signature

    return make


def test_addresses_are_given_only_for_the_same_layouts(device, signature_of):
    memory = torch.zeros(40, device=device)
    tensors = [memory[0], memory[3:19].view(4, 4)]
    signature = signature_of(tensors)
    for same in (tensors, [torch.nn.Parameter(memory[9]), memory[:16].view(4, 4)], tensors):
        assert list(signature.addresses(same)) == [it.data_ptr() for it in same]
    scalar, matrix = tensors
    for other in (matrix.t(), matrix[:3], matrix.view(torch.int32), matrix[None], matrix[0]):
        assert signature.addresses([scalar, other]) is None
    assert signature.addresses([scalar]) is None
    with pytest.raises(TypeError, match="not a tensor"):
        signature.addresses([scalar, 1])


def test_a_change_within_the_same_object_is_seen(device, signature_of):
    weight = torch.nn.Parameter(torch.zeros(4, 4, device=device), requires_grad=False)
    signature = signature_of([weight])
    first, second = torch.ones(2, 4, 4, device=device)
    weight.data = first
    assert list(signature.addresses([weight])) == [first.data_ptr()]
    torch.utils.swap_tensors(weight, torch.nn.Parameter(second, requires_grad=False))
    assert list(signature.addresses([weight])) == [second.data_ptr()]
    for other in (first.t(), first[:2], first.int(), *([first.cpu()] if first.is_cuda else [])):
        weight.data = other
        assert signature.addresses([weight]) is None


def test_every_overlap_with_a_written_tensor_is_found():
    choose, memory = random.Random(0), torch.zeros(60)
    for _ in range(200):
        spans = [
            range(begin, begin + choose.choice([0, 1, 4, 20])) for begin in choose.choices(range(40), k=6)
        ]
        tensors, written = [memory[it.start : it.stop] for it in spans], choose.sample(range(6), 3)
        signature = dlpack.Signature(torch.Tensor, tensors, written)
        pairs = itertools.product(written, range(6))
        want = [(a, b) for a, b in pairs if a != b and set(spans[a]) & set(spans[b])]
        assert sorted(signature.overlaps(signature.addresses(tensors))) == sorted(want)
