"""Turns Lark's parse tree into a syntax tree. The nodes are those of Python's `ast`; Python's parser is not used."""

from __future__ import annotations

import ast
import string
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any

from lark import Token, Tree
from lark.exceptions import VisitError
from lark.visitors import Transformer_NonRecursive, v_args

from tilec import limits
from tilec.diagnostics import CompileError, Source, Span

_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod, "**": ast.Pow,
    "@": ast.MatMult, "&": ast.BitAnd, "|": ast.BitOr, "^": ast.BitXor, "<<": ast.LShift, ">>": ast.RShift,
}  # fmt: skip
_UNARY = {"+": ast.UAdd, "-": ast.USub, "~": ast.Invert, "not": ast.Not}
_COMPARISONS = {
    "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE, "==": ast.Eq, "!=": ast.NotEq,
    "in": ast.In, "not in": ast.NotIn, "is": ast.Is, "is not": ast.IsNot,
}  # fmt: skip
_SINGLETONS = {"None": None, "True": True, "False": False, "...": ...}
_SLASH = object()
_KEYWORD_STATEMENTS = {"pass": ast.Pass, "break": ast.Break, "continue": ast.Continue}


def span_of(node: Any, source: Source) -> Span:
    end = node.end_col_offset if node.end_lineno == node.lineno else 1 << 20
    return Span(source, node.lineno + source.first_line - 1, node.col_offset, end)


def _placed(node: Any, meta: Any) -> Any:
    if isinstance(node, ast.AST) and not meta.empty and not hasattr(node, "lineno"):
        vars(node).update(lineno=meta.line, end_lineno=meta.end_line)
        vars(node).update(col_offset=meta.column - 1, end_col_offset=meta.end_column - 1)
    return node


def _identifier(token: str) -> str:
    if not token.isidentifier():
        raise CompileError(f"{token!s} is not a valid name")
    return unicodedata.normalize("NFKC", str(token))


def _literal(text: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):  # an unknown escape stays as typed
            value = ast.literal_eval(text)
        str(value).encode()  # an escape can spell half of a surrogate pair, which no C file or terminal takes
    except (SyntaxError, ValueError) as error:
        raise CompileError(f"bad literal: {getattr(error, 'msg', error)}") from None
    return value


@v_args(wrapper=lambda method, _, children, meta: _placed(method(*children), meta))
class SyntaxBuilder(Transformer_NonRecursive[Token, Any]):
    """A method per rule of grammar.lark."""

    def __init__(self, source: Source, parse_field: Callable[[str], ast.expr]) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self._parse_field = parse_field

    def _stored(self, target: Any, depth: int = 0) -> Any:
        if isinstance(target, ast.Tuple | ast.List) and depth < limits.SYNTAX_DEPTH:
            for element in target.elts:
                self._stored(element, depth + 1)
                if isinstance(element, ast.Starred):
                    self._stored(element.value, depth + 1)
        elif not isinstance(target, ast.Name | ast.Subscript) and not (depth and isinstance(target, ast.Starred)):
            raise CompileError("cannot assign to this", span=span_of(target, self.source))
        target.ctx = ast.Store()
        return target

    def module(self, *body: ast.stmt) -> Any:
        return ast.Module([*body], [])

    def block(self, *items: Any) -> Any:
        return [*items]

    decorators = pair = lambda_parameters = block

    def function(self, decorators: Any, name: Token, parameters: Any, returns: Any, body: Any) -> Any:
        node = ast.FunctionDef(_identifier(name), parameters, body, decorators, returns)
        node.lineno = node.end_lineno = name.line or 1
        node.col_offset, node.end_col_offset = (name.column or 1) - 1, (name.end_column or 1) - 1
        return node

    def parameter(self, name: Token, annotation: Any, default: Any) -> Any:
        return ast.arg(_identifier(name), annotation), default

    def star_parameter(self, name: Token | None) -> Any:
        return ast.Starred(name and ast.arg(_identifier(name)))  # type: ignore[arg-type]

    def slash(self) -> Any:
        return _SLASH

    def parameters(self, *items: Any) -> Any:
        only = items.index(_SLASH) if _SLASH in items else 0  # how many come before it
        if _SLASH in items:
            items = items[:only] + items[only + 1 :]
            if not only or _SLASH in items or any(isinstance(item, ast.Starred) for item in items[:only]):
                raise CompileError("misplaced / in the parameters")
        stars = [k for k, item in enumerate(items) if isinstance(item, ast.Starred)]
        before, after = (items[: stars[0]], items[stars[0] + 1 :]) if stars else (items, ())
        rest = items[stars[0]].value if stars else None
        if len(stars) > 1 or (stars and not rest and not after):
            raise CompileError("misplaced * in the parameters")
        defaults = [default for _, default in before if default]
        if not all(default for _, default in before[len(before) - len(defaults) :]):
            raise CompileError("a parameter without a default follows one with a default")
        names = [arg.arg for arg, _ in before + after] + ([rest.arg] if rest else [])
        if len(set(names)) < len(names):
            raise CompileError("two parameters have the same name")
        positional, named = [arg for arg, _ in before], [arg for arg, _ in after]
        return ast.arguments(positional[:only], positional[only:], rest, named, [d for _, d in after], None, defaults)

    def if_statement(self, test: Any, body: Any, otherwise: Any) -> Any:
        return ast.If(test, body, [otherwise] if isinstance(otherwise, ast.If) else otherwise or [])

    elif_part = if_statement

    def for_statement(self, target: Any, iterable: Any, body: Any) -> Any:
        return ast.For(self._stored(target), iterable, body, [])

    def while_statement(self, test: Any, body: Any) -> Any:
        return ast.While(test, body, [])

    def expression_statement(self, value: Any) -> Any:
        return ast.Expr(value)

    def assignment(self, *sides: Any) -> Any:
        return ast.Assign([self._stored(target) for target in sides[:-1]], sides[-1])

    def annotated_assignment(self, target: Any, annotation: Any, value: Any) -> Any:
        if not isinstance(target, ast.Name):
            raise CompileError("only a name can be annotated")
        return ast.AnnAssign(self._stored(target), annotation, value, 1)

    def update(self, target: Any, operator: Token, value: Any) -> Any:
        if isinstance(target, ast.Tuple | ast.List):
            raise CompileError(f"{operator!s} updates one name or subscript")
        return ast.AugAssign(self._stored(target), _BINARY[operator[:-1]](), value)

    def keyword_statement(self, keyword: Token) -> Any:
        return _KEYWORD_STATEMENTS[keyword]()

    def return_statement(self, value: Any) -> Any:
        return ast.Return(value)

    def assert_statement(self, test: Any, message: Any) -> Any:
        return ast.Assert(test, message)

    def import_statement(self, *aliases: Any) -> Any:
        return ast.Import([*aliases])

    def import_from(self, module: str, *aliases: Any) -> Any:
        if any("." in alias.name for alias in aliases):
            raise CompileError("`from ... import` takes plain names")
        return ast.ImportFrom(module, [*aliases], 0)

    def alias(self, name: str, rename: Token | None) -> Any:
        return ast.alias(name, rename and _identifier(rename))

    def everything(self) -> Any:
        return ast.alias("*")

    def dotted_name(self, *parts: Token) -> Any:
        return ".".join(map(_identifier, parts))

    def tuple(self, *elements: Any) -> Any:
        return ast.Tuple([*elements], ast.Load())

    def list(self, *elements: Any) -> Any:
        return ast.List([*elements], ast.Load())

    def dictionary(self, *pairs: Any) -> Any:
        return ast.Dict([key for key, _ in pairs], [value for _, value in pairs])

    def starred(self, value: Any) -> Any:
        return ast.Starred(value, ast.Load())

    def conditional(self, then: Any, test: Any, otherwise: Any) -> Any:
        return ast.IfExp(test, then, otherwise)

    def lambda_(self, names: Any, body: Any) -> Any:
        parameters = [name if name is _SLASH else (ast.arg(_identifier(name)), None) for name in names]
        return ast.Lambda(self.parameters.base_func(*parameters), body)  # type: ignore[attr-defined]

    def disjunction(self, *values: Any) -> Any:
        return ast.BoolOp(ast.Or(), [*values])

    def conjunction(self, *values: Any) -> Any:
        return ast.BoolOp(ast.And(), [*values])

    def comparator(self, *words: Token) -> Any:
        return _COMPARISONS[" ".join(words)]()

    def comparison(self, *parts: Any) -> Any:
        return ast.Compare(parts[0], [*parts[1::2]], [*parts[2::2]])

    def unary(self, operator: Token, operand: Any) -> Any:
        return ast.UnaryOp(_UNARY[operator](), operand)

    def binary(self, left: Any, operator: Token, right: Any) -> Any:
        return ast.BinOp(left, _BINARY[operator](), right)

    def attribute(self, value: Any, name: Token) -> Any:
        return ast.Attribute(value, _identifier(name), ast.Load())

    def item(self, value: Any, key: Any) -> Any:
        return ast.Subscript(value, key, ast.Load())

    def slice(self, start: Any, stop: Any, step: Any) -> Any:
        return ast.Slice(start, stop, step)

    def call(self, function: Any, *arguments: Any) -> Any:
        keywords = [argument for argument in arguments if isinstance(argument, ast.keyword)]
        after_keywords = arguments[arguments.index(keywords[0]) :] if keywords else ()
        if not all(isinstance(argument, ast.keyword) for argument in after_keywords):
            raise CompileError("a positional argument follows a keyword argument")
        return ast.Call(function, [*arguments[: len(arguments) - len(keywords)]], keywords)

    def keyword(self, name: Token, value: Any) -> Any:
        return ast.keyword(_identifier(name), value)

    def keywords(self, value: Any) -> Any:
        return ast.keyword(None, value)

    def clause(self, target: Any, iterable: Any, *tests: Any) -> Any:
        return ast.comprehension(self._stored(target), iterable, [*tests], 0)

    def generator(self, element: Any, *clauses: Any) -> Any:
        return ast.GeneratorExp(element, [*clauses])

    def list_comprehension(self, element: Any, *clauses: Any) -> Any:
        return ast.ListComp(element, [*clauses])

    def dict_comprehension(self, pair: Any, *clauses: Any) -> Any:
        return ast.DictComp(pair[0], pair[1], [*clauses])

    def name(self, token: Token) -> Any:
        return ast.Name(_identifier(token), ast.Load())

    def singleton(self, token: Token) -> Any:
        return ast.Constant(_SINGLETONS[token])

    def number(self, token: Token) -> Any:
        if len(token) > limits.INTEGER_BITS // 4:
            raise CompileError(f"the number is longer than the limit of {limits.INTEGER_BITS // 4} digits")
        return ast.Constant(_literal(token))

    def strings(self, *tokens: Token) -> Any:
        parts: Any = []
        formatted = False
        for token in tokens:
            prefix = token[: len(token) - len(token.lstrip("rRfFuU"))].lower()
            text = _literal(prefix.replace("f", "") + token[len(prefix) :])
            formatted |= "f" in prefix
            parts += self._fields(text, token) if "f" in prefix else [ast.Constant(text)]
        return ast.JoinedStr(parts) if formatted else ast.Constant("".join(part.value for part in parts))

    def _fields(self, text: str, token: Token) -> Any:
        try:
            pieces = [*string.Formatter().parse(text)]
        except ValueError as error:
            raise CompileError(f"bad f-string: {error}") from None
        parts: Any = []
        for before, field, spec, conversion in pieces:
            parts.append(ast.Constant(before))
            if field is None:
                continue
            if conversion or "{" in (spec or ""):
                raise CompileError("an f-string field is {expression} or {expression:format}")
            value = self._parse_field(field)
            for node in ast.walk(value):  # errors in a field point at its string
                vars(node).update(lineno=token.line, end_lineno=token.end_line)
                vars(node).update(col_offset=(token.column or 1) - 1, end_col_offset=(token.end_column or 1) - 1)
            parts.append(ast.FormattedValue(value, -1, ast.Constant(spec)))
        return parts


def build(tree: Tree[Token], source: Source, parse_field: Callable[[str], ast.expr]) -> ast.Module:
    try:
        module: ast.Module = SyntaxBuilder(source, parse_field).transform(tree)
    except VisitError as visit:
        error = visit.orig_exc
        if isinstance(error, CompileError) and isinstance(visit.obj, Tree):
            error.span = error.span or span_of(_placed(ast.Pass(), visit.obj.meta), source)
        raise error from None
    pending: list[tuple[ast.AST, int]] = [(module, 0)]
    while pending:
        node, depth = pending.pop()
        if depth > limits.SYNTAX_DEPTH and hasattr(node, "lineno"):
            message = f"the code nests deeper than the limit of {limits.SYNTAX_DEPTH}"
            raise CompileError(message, "name some of the inner parts", span_of(node, source))
        chained = node.left if isinstance(node, ast.BinOp) else None
        pending += [(child, depth + (child is not chained)) for child in ast.iter_child_nodes(node)]
    return module
