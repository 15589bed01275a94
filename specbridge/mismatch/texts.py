"""Reads mismatches back out of messages that spell them out."""

import re

from specbridge._core.errors import Mismatch, MismatchKind
from specbridge._core.leaf import Shape
from specbridge._core.paths import OBSERVATION, Field, quote
from specbridge._core.shapes import shape_mismatches
from specbridge.mismatch.frames import STATE_FIX, TIME_STEP_FIX

_OUR_MISMATCH = re.compile(
    r"^ +(\S.*?)  +(?:([a-z_ ]+): expected (.*), found (.*)"
    r"|missing key; found (.*) instead)\n +fix: (.*)",
    re.MULTILINE,
)
_TENSOR = re.compile(
    r"(?:([\w ]*\w)(?:': |=))?"
    r"(?:<tf.Tensor[^>]*?|TensorSpec\()shape=\(([\w, ]*)\),? dtype=(?:tf\.)?(\w+)"
)


def our_own(message: str) -> list[Mismatch]:
    """A refusal that TensorFlow has turned into text, as it does while a graph runs."""
    kinds = set(map(str, MismatchKind))
    return [
        Mismatch(
            () if place == "(root)" else (Field(place),),
            kind or "misspelt key",
            expected or "another key",
            found or wrong,
            fix,
        )
        for place, kind, expected, found, wrong, fix in dict.fromkeys(
            _OUR_MISMATCH.findall(message)
        )
        if not kind or kind in kinds
    ]


def saved_policy_call(message: str) -> list[Mismatch]:
    """Compares the arguments of a loaded policy with those that it was saved for."""
    given, _, options = message.partition("Expected these arguments to match")
    saved = options.partition("Option 2")[0]
    if "Could not find matching concrete function" not in given or "TimeStep(" not in saved:
        return []
    given = given.partition("Could not find matching concrete function")[2]
    if "TimeStep(" not in given:
        return [
            Mismatch(
                (Field("time_step"),), "wrong record", "a TimeStep", "a bare value", TIME_STEP_FIX
            )
        ]
    actual, expected = _TENSOR.findall(given), _TENSOR.findall(saved)
    if len(actual) < len(expected) and "* ()" in given and "* ()" not in saved:
        return [
            Mismatch(
                (Field("policy_state"),),
                "no value",
                "the state of a recurrent policy",
                "none",
                STATE_FIX,
            )
        ]
    if len(actual) != len(expected):
        return []
    found = []
    for (key, shape, dtype), (saved_key, saved_shape, saved_dtype) in zip(
        actual, expected, strict=True
    ):
        key, saved_key = key.strip(), saved_key.strip()
        is_field = saved_key in ("step_type", "reward", "discount", "observation")
        path = (Field(saved_key),) if is_field else (*OBSERVATION, saved_key) if saved_key else ()
        if not saved_key and not key and "* [" in saved:  # A list after the time step is the state.
            path = (Field("policy_state"),)
        if key != saved_key and saved_key == "observation":
            fix = "pass the array itself as the observation"
            found.append(Mismatch(path, "nest for array", "an array", "a nest", fix))
        elif key != saved_key:
            found.append(
                Mismatch(
                    path,
                    "misspelt key",
                    quote(saved_key),
                    quote(key),
                    f"rename {key!r} to {saved_key!r}",
                )
            )
        wanted = _shape(saved_shape)
        found += [
            mismatch.under(path)
            for mismatch in shape_mismatches(wanted[1:], wanted[:1], _shape(shape))
        ]
        if dtype != saved_dtype:
            found.append(
                Mismatch(
                    path,
                    "dtype",
                    saved_dtype,
                    dtype,
                    f"cast it with tf.cast(value, tf.{saved_dtype})",
                )
            )
    if len(found) == len(expected) and len({mismatch.fix for mismatch in found}) == 1:
        fix = "add the batch axis to every field, or call specbridge.predict(path, observations)"
        return (
            [
                Mismatch(
                    OBSERVATION, "outer axis", "a batch axis, here and in every field", "none", fix
                )
            ]
            if found[0].kind == "outer axis"
            else found
        )
    return list(dict.fromkeys(found))


def _shape(text: str) -> Shape:
    return tuple(int(size) if size.isdecimal() else None for size in re.findall(r"\w+", text))
