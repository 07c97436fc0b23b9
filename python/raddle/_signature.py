"""An entry point's parameters, for `help` and `inspect`."""

import ast
from inspect import Parameter, Signature


class Text(str):
    """Raddle's own spelling of a type or a default, shown without quotes."""

    def __repr__(self) -> str:
        return str(self)


def signature(described: list[tuple[str, str, str | None]]) -> Signature:
    parameters = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=Text(declared), default=default_of(default))
        for name, declared, default in described
    ]
    # In Raddle, a parameter with no default may follow one that has one.
    return Signature(parameters, __validate_parameters__=False)


def default_of(text: str | None) -> object:
    if text is None:
        return Parameter.empty
    try:
        return {"true": True, "false": False}[text] if text.isalpha() else ast.literal_eval(text)
    except (KeyError, ValueError, SyntaxError):
        return Text(text)
