"""ONNX's own node tests, through the public API and at ONNX's tolerances."""

import dataclasses
import re

import numpy as np
import onnx_cases
import pytest


@pytest.fixture(scope="module")
def cases():
    return onnx_cases.node_cases()


@pytest.fixture(scope="module")
def verdicts(cases, tmp_path_factory):
    return onnx_cases.run_ferrule(cases, tmp_path_factory.mktemp("node"))


def test_every_case_passes_or_is_refused_by_name(cases, verdicts):
    faults = {name: verdict.detail for name, verdict in verdicts.items() if verdict.kind in ("wrong", "failed")}
    assert {name: detail for name, detail in faults.items() if name not in onnx_cases.INEXACT} == {}
    for name, verdict in verdicts.items():
        assert verdict.kind != "refused" or re.search(r'at node "', verdict.detail), name


def test_nearly_all_cases_in_scope_pass(cases, verdicts):
    kinds = [verdicts[case.name].kind for case in cases if onnx_cases.why_out_of_scope(case) is None]
    assert len(kinds) > 1000
    assert kinds.count("passed") >= 0.99 * len(kinds)


def test_cases_with_inexact_expectations_match_the_exact_values(cases, tmp_path):
    exact = []
    for case in cases:
        if case.name in onnx_cases.INEXACT:
            inputs, expected = case.sets[0]
            [(name, stated)] = expected.items()
            value = onnx_cases.INEXACT[case.name](*(x.astype(np.float64) for x in inputs.values()))
            exact.append(dataclasses.replace(case, sets=[(inputs, {name: value.astype(stated.dtype)})]))
    assert len(exact) == len(onnx_cases.INEXACT)
    assert {name: v.detail for name, v in onnx_cases.run_ferrule(exact, tmp_path).items() if v.kind != "passed"} == {}


def test_narrow_types_are_right_inside_a_model(cases, tmp_path):
    narrow = [case for case in cases if onnx_cases.why_out_of_scope(case) == "narrow inputs or outputs"]
    verdicts = onnx_cases.run_ferrule([onnx_cases.with_narrow_values_inside(case) for case in narrow], tmp_path)
    assert len(verdicts) > 100
    assert {name: v.detail for name, v in verdicts.items() if v.kind != "passed" and "to_FLOAT8E8M0" not in name} == {}
