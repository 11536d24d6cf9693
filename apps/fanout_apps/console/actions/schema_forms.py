"""Forms that are made from a JSON Schema."""

import re
from typing import Any

from django import forms
from django.utils.text import capfirst

from fanout_apps.console.actions.base import Fields
from fanout_apps.console.invisible import visible
from fanout_platform.data import payloads
from fanout_platform.data.summaries import clip
from fanout_platform.errors import FanoutError

Schema = dict[str, Any]

BLANK = object()  # what an empty field gives, since None is an answer too
INPUT_TYPES = {"date": "date", "time": "time"}  # by format
ANNOTATIONS = ("title", "description", "default")
ANY_JSON = 'Write JSON, such as "some text", 42 or {"go": true}.'
MOST_FIELDS = 100  # a larger object is entered as JSON
UNSENDABLE = re.compile("[\0\ud800-\udfff]")  # no browser sends these back


class Entered(forms.CharField):
    """One value, as the control that suits its schema. The operation checks what it gives."""

    def __init__(self, schema: Schema, label: str, *, required: bool, nullable: bool) -> None:
        kind = schema.get("type")
        self.nullable, self.choices = nullable, _choices(schema)
        self.is_text = not self.choices and kind == "string"
        widget: forms.Widget = forms.Textarea({"rows": 3})
        hint = ""
        if self.choices:
            widget = forms.Select(choices=[("", ""), *((words, words) for words in self.choices)])
        elif kind in ("integer", "number"):
            widget = forms.NumberInput({"step": 1 if kind == "integer" else "any"})
        elif self.is_text and "format" in schema:
            widget = forms.TextInput({"type": INPUT_TYPES.get(schema["format"], "text")})
            hint = "" if schema["format"] in INPUT_TYPES else f"Its format is {schema['format']}."
        elif not self.is_text:
            hint = _json_hint(schema)
        super().__init__(
            label=label,
            widget=widget,
            required=required and not nullable,
            strip=not self.is_text,
            help_text=f"{schema.get('description', '')} {hint}".strip(),
            initial=None if schema.get("default") is None else self._spelled(schema["default"]),
        )
        self.is_number = isinstance(widget, forms.NumberInput)

    def _spelled(self, value: Any) -> str | None:
        if self.choices:
            return next((words for words, each in self.choices.items() if each == value), None)
        if not self.is_text:
            return payloads.dumps(value)
        return None if UNSENDABLE.search(str(value)) else str(value)

    def clean(self, value: Any) -> Any:
        if not (text := super().clean(value)):
            return None if self.nullable else BLANK
        if self.choices:
            if value not in self.choices:
                raise forms.ValidationError("Select one of the choices.")
            return self.choices[value]
        if self.is_text:
            return text.replace("\r\n", "\n")  # which is how a browser sends a new line
        try:
            return payloads.parse(text, "This")
        except FanoutError as refusal:
            if self.is_number:  # JSON has no .5 or 007, and a browser allows both
                return forms.FloatField().clean(text)
            raise forms.ValidationError(refusal.detail) from None


def _choices(schema: Schema) -> dict[str, Any]:
    """By the words for each. A bool is chosen too, since an unticked box would answer no."""
    if schema.get("type") == "boolean":
        return {"Yes": True, "No": False}
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    are_words = all(
        isinstance(each, str) and each.strip() and each.isprintable() for each in values
    )
    return {each if are_words else visible(payloads.dumps(each)): each for each in values}


def _json_hint(schema: Schema) -> str:
    demands = {word: value for word, value in schema.items() if word not in ANNOTATIONS}
    return f"Write JSON that fits {clip(payloads.dumps(demands), 1000)}" if demands else ANY_JSON


def _as_object(schema: Any) -> Schema:
    """A schema may also be true or false. The operation enforces that."""
    return dict(schema) if isinstance(schema, dict) else {}


def _resolved(schema: Any, root: Schema) -> tuple[Schema, bool]:
    """The schema without its reference or its null alternative, and whether it allows null."""
    schema = _as_object(schema)
    others = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    nullable = len(others) < len(schema.get("anyOf", ()))
    if len(others) == 1:
        del schema["anyOf"]
        schema = _as_object(others[0]) | schema
    if target := root.get("$defs", {}).get(schema.get("$ref", "").removeprefix("#/$defs/")):
        del schema["$ref"]
        schema = _as_object(target) | schema
    return schema, nullable


class SchemaForm(forms.Form):
    """It has a field for each property of an object, and otherwise one for the whole value.

    It takes the schema as `initial["schema"]`, and gives what was entered as `value`.
    """

    noun: str  # what the whole value is called

    def __init__(self, *arguments: Any, initial: Fields) -> None:
        super().__init__(*arguments)
        root = initial["schema"]
        schema, nullable = _resolved(root, root)
        self.properties = {} if nullable else schema.get("properties", {})
        # A browser would change a field's name that had a line break or a NUL.
        if not (0 < len(self.properties) <= MOST_FIELDS and "".join(self.properties).isprintable()):
            self.properties = {}
            self.fields[self.noun] = Entered(
                schema, capfirst(self.noun), required=bool(schema), nullable=nullable or not schema
            )
        for name, given in self.properties.items():
            member, nullable = _resolved(given, root)
            self.fields[f"{self.noun}-{name}"] = Entered(
                member,
                _as_object(given).get("title") or capfirst(name.replace("_", " ")),
                required=name in schema.get("required", ()),
                nullable=nullable,
            )
        self.order_fields([name for name in self.fields if name not in self.base_fields])

    def clean(self) -> Fields:
        given = {name: self.cleaned_data.get(f"{self.noun}-{name}") for name in self.properties}
        members = {name: value for name, value in given.items() if value is not BLANK}
        others = {name: self.cleaned_data.get(name) for name in self.base_fields}
        return others | {"value": members if given else self.cleaned_data.get(self.noun)}
