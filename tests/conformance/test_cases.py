"""Each `case_*(jit)` runs with the identity and with `sot.jit`, and the two must observe the same."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import sot

FILES = sorted((Path(__file__).parent / "cases").glob("*.py"))
CASES = [(path, name) for path in FILES for name in runpy.run_path(str(path)) if name.startswith("case_")]

#: The cases that hand something to code that we cannot see into. Every other must run with no break or fallback.
MAY_BREAK = {
    "case_opaque_call_sees_and_changes_the_array",
    "case_explicit_warning_on_every_call",
    "case_unaligned_input",
    "case_read_only_input",
    "case_masked_array_after_plain_array",
    "case_subclass_overrides_are_honoured",
    "case_non_numeric_and_non_array_inputs",
    "case_seeding_inside_the_function",
    "case_shuffles_differ_on_every_call",
}

#: How many side exits a case may take: one for each call in which something raises or an int outgrows 64 bits. Every
#: other case must take none, or its results could be CPython's alone.
SIDE_EXITS = {
    "case_python_int_outside_the_array_range": 3,
    "case_python_ints_stay_unbounded": 4,
    "case_boolean_arithmetic": 1,
    "case_power_result_types": 1,
    "case_in_place_operators_keep_the_target_type": 4,
    "case_mutation_before_an_explicit_raise": 2,
    "case_mutation_before_a_shape_mismatch": 2,
    "case_effects_after_a_failing_gather_do_not_happen": 2,
    "case_unused_result_still_raises": 2,
    "case_handler_inside_the_function_catches_numpy_errors": 2,
    "case_finally_restores_the_array": 1,
    "case_context_manager_suppresses_the_error": 2,
    "case_custom_exception_keeps_payload_and_cause": 2,
    "case_errstate_set_by_the_caller": 1,
    "case_python_and_numpy_scalars_divide_by_zero_differently": 2,
    "case_bad_calls_and_ambiguous_truth": 7,
    "case_global_deleted_then_restored": 1,
    "case_scalar_index_negative_and_out_of_range": 4,
    "case_each_axis_is_checked_on_its_own": 3,
    "case_slice_bounds_are_clamped": 1,
    "case_gather_checks_every_index": 2,
    "case_boolean_mask_assignment": 2,
    "case_comprehension_scope_and_walrus": 1,
    "case_star_arguments_and_unpacking": 2,
    "case_builtins_and_math_on_array_scalars": 3,
    "case_loop_variable_after_the_loop": 1,
    "case_error_part_way_through_a_loop": 1,
    "case_python_int_outgrows_64_bits_in_a_loop": 2,
    "case_range_forms_and_reassigned_counter": 1,
    "case_size_one_broadcasts_after_larger_sizes": 2,
    "case_larger_sizes_after_size_one": 1,
    "case_reductions_of_an_empty_array": 4,
    "case_reshape_and_squeeze_depend_on_the_sizes": 2,
    "case_matmul_with_changing_operand_shapes": 1,
}


def assert_alike(want, got, at="result"):
    """Each float must be close by its own size, and a zero must have its sign."""
    assert type(got) is type(want), at
    if isinstance(want, dict):
        assert_alike(list(want.items()), list(got.items()), at)
    elif isinstance(want, list | tuple):
        assert len(got) == len(want), at
        for k, pair in enumerate(zip(want, got)):
            assert_alike(*pair, f"{at}[{k}]")
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        want, got = np.asarray(want), np.asarray(got)
        assert (got.dtype, got.shape) == (want.dtype, want.shape), at
        if want.dtype.kind not in "fc":
            return np.testing.assert_array_equal(got, want, err_msg=at)
        for w, g in ((want.real, got.real), (want.imag, got.imag)):
            np.testing.assert_allclose(g, w, rtol=np.finfo(w.dtype).eps * (2 if w.itemsize == 2 else 16), err_msg=at)
            assert np.all((w != 0) | (np.signbit(w) == np.signbit(g))), at
    else:
        assert got == want, at


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("path", "name"), CASES, ids=[f"{path.stem}.{name[5:]}" for path, name in CASES])
def test_case(path, name, backend):
    made = []

    def jit(function):
        made.append(sot.jit(function, backend=backend))
        return made[-1]

    assert_alike(runpy.run_path(str(path))[name](lambda function: function), runpy.run_path(str(path))[name](jit))
    if name not in MAY_BREAK:
        assert all(info.traces and not (info.breaks or info.fallbacks) for info in (each.cache_info() for each in made))
    assert sum(each.cache_info().exits for each in made) <= SIDE_EXITS.get(name, 0)
