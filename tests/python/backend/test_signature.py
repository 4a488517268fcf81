import itertools
import random

import pytest
import torch

from onekernel._core import dlpack


def test_addresses_are_given_only_for_the_same_layouts(device):
    memory = torch.zeros(40, device=device)
    tensors = [memory[0], memory[3:19].view(4, 4)]
    signature = dlpack.Signature(torch.Tensor, tensors, [])
    for same in (tensors, [torch.nn.Parameter(memory[9]), memory[:16].view(4, 4)], tensors):
        assert signature.addresses(same) == [it.data_ptr() for it in same]
    scalar, matrix = tensors
    for other in (matrix.t(), matrix[:3], matrix.view(torch.int32), matrix[None], matrix[0]):
        assert signature.addresses([scalar, other]) is None
    assert signature.addresses([scalar]) is None
    with pytest.raises(TypeError, match="not a tensor"):
        signature.addresses([scalar, 1])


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
