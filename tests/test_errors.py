import pickle

import pytest

import mxstore as mxs


@pytest.mark.parametrize(
    ("error", "builtin"),
    [
        (mxs.OutOfMemoryError, MemoryError),
        (mxs.DeviceError, RuntimeError),
        (mxs.FormatError, ValueError),
    ],
)
def test_each_error_is_a_kind_of_builtin_one(error, builtin):
    assert issubclass(error, builtin)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_out_of_memory_keeps_its_numbers_through_pickle(protocol):
    fields = {
        "device": "host",
        "requested": 5,
        "in_use": 4,
        "cached": 3,
        "limit": None,
        "largest_free_block": 1,
    }
    restored = pickle.loads(pickle.dumps(mxs.OutOfMemoryError("no room", **fields), protocol))
    assert type(restored) is mxs.OutOfMemoryError
    assert str(restored) == "no room"
    assert {name: getattr(restored, name) for name in fields} == fields
