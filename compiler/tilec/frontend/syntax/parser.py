"""Text to syntax tree, with syntax errors that say what to change."""

from __future__ import annotations

import ast
import io
import keyword
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import lark
from lark import Lark, Token
from lark.exceptions import UnexpectedCharacters, UnexpectedToken
from lark.indenter import DedentError, Indenter

from tilec import limits
from tilec.diagnostics import CompileError, Source, Span
from tilec.frontend.syntax import tree
from tilec_runtime.build import cache as stored

_OPTIONS = {"start": "module", "parser": "lalr", "lexer": "basic", "propagate_positions": True}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LAST_LINE_CONTINUES = re.compile(r"^[ \t\f]*\\\n?\Z", re.MULTILINE)
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_UNSUPPORTED = set(keyword.kwlist)  # the grammar's own keywords never arrive as names


class _SyntaxProblemError(Exception):
    def __init__(self, message: str, hint: str, token: Token) -> None:
        self.message, self.hint, self.token = message, hint, token


class _Layout(Indenter):
    """Indentation and brackets for one text."""

    NL_type = "_NEWLINE"
    OPEN_PAREN_types = ["LPAR", "LSQB", "LBRACE"]  # noqa: RUF012
    CLOSE_PAREN_types = ["RPAR", "RSQB", "RBRACE"]  # noqa: RUF012
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    tab_len = 8

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        yield from super().process(self._checked(stream))  # type: ignore[no-untyped-call]

    def _checked(self, stream: Iterator[Token]) -> Iterator[Token]:
        brackets: list[Token] = []
        margins = [""]
        statement_line: int | None = 1  # where the next statement must start, if the next token starts one
        for position, token in enumerate(stream):
            if statement_line and token.type != self.NL_type:
                if token.line != statement_line:
                    raise _SyntaxProblemError("a `\\` continues an empty line", "remove it", token)
                if position == 0 and token.column != 1:
                    raise _SyntaxProblemError("unexpected indentation", "start the file at the margin", token)
            statement_line = token.end_line if token.type == self.NL_type and not brackets else None
            if token.type == "NAME" and token in _UNSUPPORTED:
                hint = "the language has functions, assignments, if, for, while, assert and return"
                raise _SyntaxProblemError(f"`{token}` is not part of the tile language", hint, token)
            if token.type in self.OPEN_PAREN_types:
                brackets.append(token)
                if len(brackets) > limits.SYNTAX_DEPTH:
                    message = f"brackets nest deeper than the limit of {limits.SYNTAX_DEPTH}"
                    raise _SyntaxProblemError(message, "name some of the inner parts", token)
            elif token.type in self.CLOSE_PAREN_types and (not brackets or _CLOSERS[brackets.pop()] != token):
                raise _SyntaxProblemError(f"`{token}` closes nothing", "check the brackets before it", token)
            elif token.type == self.NL_type and not brackets:
                # A form feed sends the column back to the margin.
                token = Token.new_borrow_pos(token.type, re.sub(r"(?<=\n)[\t \f]*\f", "", token), token)
                self._follow_margin(margins, token)
            self.unclosed = brackets[-1] if brackets else None
            yield token

    def _follow_margin(self, margins: list[str], newline: Token) -> None:
        """Compares margins as text, so that a mix of tabs and spaces cannot be read two ways."""
        margin = newline.rpartition("\n")[2]
        if margin.startswith(margins[-1]):
            margins += [margin] * (margin != margins[-1])
        elif margin in margins:
            del margins[margins.index(margin) + 1 :]
        else:
            where = Token("", " ", line=newline.end_line, column=len(margin) + 1)
            raise _SyntaxProblemError("the indentation matches no outer line", "do not mix tabs and spaces", where)


@cache
def _grammar() -> Lark:
    """Its tables take a quarter of a second to work out, so they are kept."""
    text = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    key = [text, lark.__version__, sys.version, repr(_OPTIONS)]
    if tables := stored.recall("grammar", key):
        return Lark.load(io.BytesIO(tables))
    grammar, file = Lark(text, **_OPTIONS), io.BytesIO()
    grammar.save(file)
    stored.remember("grammar", key, file.getvalue())
    return grammar


def parse(source: Source) -> ast.Module:
    if stray := _NOT_TEXT.search(source.text):
        before = source.text[: stray.start()].split("\n")
        where = Token("", stray[0], line=len(before), column=len(before[-1]) + 1)
        raise CompileError(f"unexpected character {stray[0]!a}", "save the file as UTF-8", _span(source, where))
    if _LAST_LINE_CONTINUES.search(source.text):
        where = Token("", "\\", line=source.text.rstrip().count("\n") + 1, column=1)
        raise CompileError("a `\\` continues an empty line", "remove it", _span(source, where))
    layout = _Layout()
    try:
        parser = _grammar().parse_interactive(source.text + "\n")
        last = None
        for token in layout.process(parser.lexer_thread.lex(parser.parser_state)):  # type: ignore[no-untyped-call]
            parser.feed_token(last := token)
        return tree.build(parser.feed_eof(last), source, _parse_field)  # type: ignore[no-untyped-call]
    except _SyntaxProblemError as problem:
        raise CompileError(problem.message, problem.hint, _span(source, problem.token)) from None
    except UnexpectedCharacters as error:
        where = Token("", error.char, line=error.line, column=error.column)
        if error.char in "'\"":
            raise CompileError("the string is not closed", "add the closing quote", _span(source, where)) from None
        hint = "outside strings and comments, punctuation is ASCII" if not error.char.isascii() else "remove it"
        raise CompileError(f"unexpected character {error.char!r}", hint, _span(source, where)) from None
    except UnexpectedToken as error:
        raise _unexpected(source, error, layout.unclosed) from None
    except DedentError:
        raise CompileError("inconsistent indentation", span=Span(source, source.first_line, 0, 1)) from None


def _parse_field(text: str) -> ast.expr:
    try:
        match parse(Source("", f"({text})")).body:
            case [ast.Expr(value)] if text.strip():
                return value
    except CompileError:
        pass
    raise CompileError(f"the f-string field {{{text}}} is not an expression")


def _span(source: Source, token: Token) -> Span:
    column = (token.column or 1) - 1
    return Span(source, (token.line or 1) + source.first_line - 1, column, column + len(token))


def _unexpected(source: Source, error: UnexpectedToken, unclosed: Token | None) -> CompileError:
    token, expected = error.token, error.expected
    if unclosed is not None and (token.type in ("$END", "_DEDENT") or token.line != unclosed.line):
        hint = f"add a comma or `{_CLOSERS[unclosed]}` before line {(token.line or 1) + source.first_line - 1}"
        return CompileError(f"`{unclosed}` is not closed", hint, _span(source, unclosed))
    if token.type == "_INDENT":
        where = Token("", " ", line=token.end_line, column=len(token) + 1)
        return CompileError("unexpected indentation", "line it up with the statement before it", _span(source, where))
    if "_INDENT" in expected:
        return CompileError("expected an indented block", "indent the body, or write `pass`", _span(source, token))
    found = {"_NEWLINE": "end of line", "$END": "end of file", "_DEDENT": "end of block"}.get(token.type, f"`{token}`")
    if "NAME" in expected:
        hint = "a name or a value belongs here"
    elif token.type == "_NEWLINE" and "COLON" in expected:
        hint = "a `:` belongs at the end of the line"
    else:
        hint = "an operator, a comma or a bracket may be missing before it"
    return CompileError(f"unexpected {found[:60]}", hint, _span(source, token))
