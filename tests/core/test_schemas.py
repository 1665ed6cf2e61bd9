"""Schemas of every draft: what a model is offered, and how its arguments get back."""

import json
import random

import pytest
from jsonschema import Draft4Validator, Draft6Validator, Draft7Validator, Draft201909Validator, Draft202012Validator

from timeward.core.offer import offer_of
from timeward.core.reading import read_as
from timeward.core.typed import problems_of, validator_of
from timeward.testkit.rules import schema_problems

DRAFTS = {
    4: Draft4Validator,
    6: Draft6Validator,
    7: Draft7Validator,
    19: Draft201909Validator,
    20: Draft202012Validator,
}
NAMES = ["id", "items", "filter[name]", "filter_name", "filter name", "$top", "größe", "a/b~c", "", "x" * 70, "type"]
SCALARS = [None, True, 0, 1, 5, 2.5, "", "a", "3"]


class Maker:
    """Makes random schemas that are valid in one draft."""

    def __init__(self, luck, draft):
        self.luck = luck
        self.draft = draft
        self.definitions = {}
        self.where = "$defs" if draft > 7 else "definitions"

    def root(self):
        schema = self.object(2)
        if self.luck.random() < 0.3:
            schema = {self.luck.choice(["allOf", "anyOf", "oneOf"]): [schema, self.object(1)]}
        elif self.luck.random() < 0.2:
            schema = self.reference(schema)
        elif self.luck.random() < 0.2:
            del schema["type"]
        return {**schema, self.where: self.definitions, "$schema": DRAFTS[self.draft].META_SCHEMA["$schema"]}

    def any(self, depth):
        makers = [self.number, self.choice, lambda _: {"type": ["string", "null"], "maxLength": 1}]
        if depth:
            makers += [self.object, self.array, self.combined, lambda deep: self.reference(self.any(deep))]
        return self.luck.choice(makers)(depth - 1)

    def number(self, _):
        bound = self.luck.choice(["minimum", "maximum"])
        exclusive = f"exclusive{bound.title()}"
        own = {bound: 1, exclusive: self.luck.random() < 0.5} if self.draft == 4 else {exclusive: 1}
        return {"type": self.luck.choice(["integer", "number"]), **own}

    def choice(self, _):
        return {"enum": self.luck.sample([None, 5, 2.5, "a", "3"], 2)}

    def array(self, depth):
        first = [self.any(depth) for _ in range(self.luck.randint(1, 2))]
        rest = self.luck.choice([False, self.any(depth)])
        keys = ("prefixItems", "items") if self.draft == 20 else ("items", "additionalItems")
        shapes = [{}, {"items": first[0]}, {keys[0]: first}, {keys[0]: first, keys[1]: rest}]
        return {"type": "array", **self.luck.choice(shapes)}

    def object(self, depth):
        names = self.luck.sample(NAMES, 3)
        schema = {"type": "object", "properties": {name: self.any(depth) for name in names}}
        needs = {"dependentRequired" if self.draft > 7 else "dependencies": {names[1]: [names[2]]}}
        for more in ({"required": names[:1]}, {"additionalProperties": False}, needs):
            schema |= more if self.luck.random() < 0.3 else {}
        return schema

    def combined(self, depth):
        return {self.luck.choice(["allOf", "anyOf", "oneOf"]): [self.any(depth), self.any(depth)]}

    def reference(self, target):
        name = f"part {len(self.definitions)}"
        self.definitions[name] = {"allOf": [target]}
        return {"$ref": f"#/{self.where}/{name.replace(' ', '%20')}{self.luck.choice(['', '/allOf/0'])}"}


def some_value(luck, depth=2):
    kind = luck.random() if depth else 1
    if kind < 0.2:
        return [some_value(luck, depth - 1) for _ in range(luck.randint(0, 3))]
    if kind < 0.4:
        return {name: some_value(luck, depth - 1) for name in luck.sample(NAMES, luck.randint(0, 2))}
    return luck.choice(SCALARS)


def arrays_in(value):
    if isinstance(value, dict):
        yield from [value] if value.get("type") == "array" else []
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from arrays_in(inner)


@pytest.mark.parametrize("draft", DRAFTS)
def test_what_is_offered_meets_the_apis_rules_and_arguments_map_back(draft):
    luck = random.Random(draft)
    verdicts = []
    for _ in range(60):
        schema = Maker(luck, draft).root()
        DRAFTS[draft].check_schema(schema)
        offer = offer_of(schema)
        assert schema_problems("tool", json.dumps(offer.schema)) == (), schema
        assert all(isinstance(array.get("items"), dict) for array in arrays_in(offer.schema))
        assert offer_of(offer.schema).schema == offer.schema
        server = DRAFTS[draft](schema)
        offered = Draft202012Validator(offer.schema)
        ours = validator_of(offer.full)
        names = list(offer.schema["properties"])
        for _ in range(30):
            given = {name: some_value(luck) for name in luck.sample(names, luck.randint(0, 2))}
            own = offer.own_arguments(given)
            assert set(own) <= set(NAMES)
            assert sorted(map(repr, own.values())) == sorted(map(repr, given.values()))
            verdicts.append(server.is_valid(own))
            assert (not problems_of(ours, own)) == verdicts[-1], (schema, own)
            if verdicts[-1] and not {"anyOf", "oneOf"} & schema.keys():
                assert offered.is_valid(given), (schema, given)
                assert read_as(offer.schema, given) == given, (schema, given)
    assert 0.1 < sum(verdicts) / len(verdicts) < 0.9


def test_whatever_a_keyword_holds_the_offer_is_valid_or_refused():
    luck = random.Random(1)
    keywords = sorted({key for draft in DRAFTS.values() for key in draft.VALIDATORS} | {"nullable", "title", "$defs"})
    junk = [*SCALARS, -1, "int", "#", "#/no", "(", [], ["a", "a"], [1], {}, {"(": {}}, {"a": ["b"]}, {"a": 1}]

    def made(depth):
        values = [*junk, *([made(depth - 1), [made(depth - 1)], {"a": made(depth - 1)}] * 4 if depth else [])]
        return {keyword: luck.choice(values) for keyword in luck.sample(keywords, 4)}

    offered = 0
    for _ in range(400):
        try:
            offer = offer_of(schema := made(2))
        except ValueError:
            continue
        offered += 1
        assert schema_problems("tool", json.dumps(offer.schema)) == (), schema
        assert isinstance(problems_of(validator_of(offer.full), {"a": some_value(luck)}), str)
    assert offered > 300


@pytest.mark.parametrize(
    ("schema", "given", "read"),
    [
        ({"type": "integer"}, "3", 3),
        ({"type": "integer"}, 3.0, 3),
        ({"type": "number"}, " 2.50", 2.5),
        ({"type": "boolean"}, "False", False),
        ({"enum": [1, 2]}, "2", 2),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "3", 3),
        ({"type": "array", "items": {"$ref": "#/$defs/count"}}, '["1", 2]', [1, 2]),
        ({"type": "object", "properties": {"n": {"type": "integer"}}}, {"n": None}, {}),
        ({"type": ["integer", "string"]}, "3", "3"),
        ({"type": "integer"}, "007", "007"),
        ({"type": "integer"}, "2.5", "2.5"),
        ({"type": "integer"}, "9007199254740993.0", "9007199254740993.0"),
        ({"type": "integer"}, "true", "true"),
        ({"type": "boolean"}, "1", "1"),
        ({"type": "string"}, 3, 3),
        ({"type": "string"}, None, None),
        ({}, "3", "3"),
        ({"anyOf": [{"properties": {"n": {"type": "integer"}}}, {"type": "object"}]}, {"n": "3"}, {"n": "3"}),
    ],
)
def test_a_value_is_read_as_its_schema_says_where_only_one_reading_fits(schema, given, read):
    whole = {"type": "object", "properties": {"a": schema}, "required": ["a"], "$defs": {"count": {"type": "integer"}}}
    assert repr(read_as(whole, {"a": given})) == repr({"a": read})


def test_reading_ends_on_a_schema_that_refers_to_itself():
    schema = {"type": "object", "properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}] * 2}}}
    assert read_as(schema, {"a": "3"}) == {"a": "3"}


def test_a_null_that_openapi_allows_is_kept():
    part = {"nullable": True, "allOf": [{"type": "string"}]}
    assert read_as(offer_of({"properties": {"assignee": part}}).schema, {"assignee": None}) == {"assignee": None}


def test_text_that_holds_json_cannot_nest_past_the_limit():
    given = {}
    for depth in range(180):
        given = {"c": json.dumps(given) if depth == 90 else given}
    assert read_as({"type": "object", "properties": {"c": {"$ref": "#"}}}, given) == given
