"""Annotate texts with mentions: numbers from the grammar, and entities from an NER back end."""

import bisect
import operator
from collections.abc import Iterator, Sequence

from graphstore.text import english
from graphstore.text.numbers.grammar import GRAMMAR_VERSION, find_numbers
from graphstore.text.numbers.mention import DATE, ENTITY, MONEY, NUMBER, PERCENT, Date, Mention, Span
from pipelines.annotation.html_entities import Unescaped
from pipelines.annotation.ner import DEFAULT_BACK_END, resolve_tagger

_STRIPPED_CHARACTERS = " \t\r\n\u00a0-\u2013\u2014,;:/'\u2019"


def _subtract_numbers(text: str, entity: Mention, numbers: list[Mention], number_index: int) -> Iterator[Span]:
    """Yield the spans of `entity` outside `numbers`. The numbers before `number_index` end before the entity."""
    start, leading_parts = entity.start, []
    while number_index < len(numbers) and numbers[number_index].start < entity.end:
        leading_parts.append((start, numbers[number_index].start))
        start, number_index = numbers[number_index].end, number_index + 1
    parts = [*leading_parts, (start, entity.end)]
    for start, end in parts:
        part = text[start:end]
        name = part.strip(_STRIPPED_CHARACTERS)
        is_fragment = bool(leading_parts) and (len(name) < 2 or name.lower() in english.FUNCTION_WORDS)
        if any(map(str.isalpha, name)) and not is_fragment:
            start += len(part) - len(part.lstrip(_STRIPPED_CHARACTERS))
            yield start, start + len(name)


def _apply_model_type(number: Mention, model_type: str | None) -> Mention:
    """Give a plain NUMBER the `model_type` that the model inferred from context. Its span and value are kept."""
    if number.type != NUMBER:
        return number
    if model_type in (MONEY, PERCENT):
        return number._replace(type=model_type)
    # OntoNotes also labels ages and days as DATE, so only a plausible year is converted.
    if (
        model_type == DATE
        and isinstance(number.value, int)
        and 100 < number.value < 2100
        and number.end - number.start <= 4
    ):
        return number._replace(type=DATE, date=Date(number.value))
    return number


def merge_mentions(text: str, numbers: list[Mention], tagged: list[Mention]) -> list[Mention]:
    """Merge `numbers` and the `tagged` mentions of `text`, sorted by offset. On overlap, the entity is trimmed."""
    model_types = {(mention.start, mention.end): mention.type for mention in tagged if mention.type != ENTITY}
    mentions = (
        [_apply_model_type(number, model_types.get(number[:2])) for number in numbers] if model_types else list(numbers)
    )
    ends = [number.end for number in numbers]
    for entity in tagged:
        if entity.type == ENTITY:
            number_index = bisect.bisect_right(ends, entity.start)
            is_disjoint = number_index == len(numbers) or entity.end <= numbers[number_index].start
            if is_disjoint and text[entity.start].isalpha() and text[entity.end - 1].isalpha():
                mentions.append(entity)
            else:
                mentions += [Mention(*span, ENTITY) for span in _subtract_numbers(text, entity, numbers, number_index)]
    return sorted(mentions, key=operator.itemgetter(0))


def annotate_texts(
    texts: Sequence[str], ner: str = DEFAULT_BACK_END, model: str | None = None, revision: str | None = None
) -> list[list[Mention]]:
    """Return the mentions of each of `texts`. `ner`, `model` and `revision` are passed to `resolve_tagger`.

    A repeated text is annotated once. The mentions of a text do not depend on the other texts.
    """
    unescaped_texts = {text: Unescaped(text) for text in dict.fromkeys(texts)}
    all_tagged = resolve_tagger(ner, model, revision).tag([unescaped.text for unescaped in unescaped_texts.values()])
    mentions_by_text = {}
    for (text, unescaped), tagged in zip(unescaped_texts.items(), all_tagged, strict=True):
        mentions = merge_mentions(unescaped.text, find_numbers(unescaped.text), tagged)
        if unescaped.is_changed:
            to_original = unescaped.get_original_offset
            mentions = [
                mention._replace(start=to_original(mention.start), end=to_original(mention.end)) for mention in mentions
            ]
        mentions_by_text[text] = mentions
    return [list(mentions_by_text[text]) for text in texts]


def get_annotator_versions(
    ner: str = DEFAULT_BACK_END, model: str | None = None, revision: str | None = None
) -> dict[str, str]:
    """Return every version that affects the mentions. The parameters are those of `resolve_tagger`."""
    return {"name": ner, **resolve_tagger(ner, model, revision).identity, "number_grammar": str(GRAMMAR_VERSION)}
