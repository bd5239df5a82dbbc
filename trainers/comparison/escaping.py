"""Users' text as plain text on one line, in Markdown, LaTeX or a spreadsheet."""

import re

from trainers.common.terminal import one_line

# An underscore inside a word is plain text. A colon or a dot could make a link of an address.
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        # After a row's \\ or a rule, these would be read as its options.
        **{character: f"{{{character}}}" for character in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        # The default font has other signs in the places of these.
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
        "\u2212": "$-$",
        "\u2028": " ",
        "\u2029": " ",
    }
)
# pdfLaTeX stops at these, and names of methods have them.
_MATH = {
    "αβγδεζηθικλμνξ": "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi",
    "πρςστυφχψω": "pi rho varsigma sigma tau upsilon varphi chi psi omega",
    "ΓΔΘΛΞΠΣΦΨΩ≤≥≈≠∞": "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega leq geq approx neq infty",
}
_LATEX |= {
    ord(sign): f"$\\{name}$"
    for signs, names in _MATH.items()
    for sign, name in zip(signs, names.split(), strict=True)
}


def markdown(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def markdown_table(header: list[str], lines: list[list[str]]) -> str:
    rows = [header, ["---"] * len(header), *lines]
    return "\n".join(f"| {' | '.join(map(markdown, row))} |" for row in rows)


def latex(text: str) -> str:
    return re.sub(r"([-,])(?=\1)", r"\1{}", one_line(text).translate(_LATEX))  # pairs would be ligatures


def csv_cell(value: object) -> object:
    if isinstance(value, str):
        # A spreadsheet would run such a cell as a formula.
        return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + one_line(value)
    return round(value, 6) if isinstance(value, float) else value
