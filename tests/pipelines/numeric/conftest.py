import pytest

from tests.helpers import build_numeric

BARN = "The barn held 40 goats and 15 hens."
GAME = (
    "Ida Fenn kicked a 45-yard field goal and a 20-yard one on November 1, 1946. Bram Quill ran for 7 yards. "
    "Ida Fenn was paid $2.5 million, and 12.5% went to Salt Harbour in the third week, at 3:45 pm, for three years."
)
CASES = {
    "difference": (BARN, "How many more goats than hens?", ["25"]),
    "underivable": (BARN, "How many legs do the goats have?", ["160"]),
    "count": (BARN, "How many kinds of animal are there?", [2]),
    "choice": (BARN, "Were there more geese or goats?", ["geese"]),
    "larger": (BARN, "Which is more: goats or hens?", ["goats"]),
    "several": (GAME, "Who scored in 1946, besides Cora Venn?", [["Ida Fenn", "Bram Quill"]]),
    "date": (GAME, "When was the game?", [{"date": {"day": "1", "month": "November", "year": "1946"}}]),
    "millions": (GAME, "How many million dollars short of 100 million was the pay?", ["97.5"]),
    "over": (GAME, "How many goals were over 30 yards in the first half?", ["1"]),
    "alternatives": (GAME, "Where did the money go?", ["the Salt Harbour", "Harbour"]),
    "long": ("The road was quiet. " * 200 + "The toll was 37 coins.", "How many coins was the toll?", ["37"]),
    "long question": (BARN, "Tell me " * 400 + "of the 3 geese", ["geese"]),
    "empty": ("", "How many goats?", ["0"]),
    "no words": ("...", "?", ["1"]),
    "no number": ("The road was quiet.", "What was quiet?", ["road"]),
    "digits": ("The code is " + "7" * 10_000 + ".", "What is the code?", ["7" * 10_000]),
    "wide": ("Counts: " + ", ".join(f"{n % 7} hens" for n in range(300)), "How many?", ["5"]),
    "table": (" ".join(f"{n}," for n in range(5000)), "How many?", ["5"]),
}
RECORDS = [
    dict(zip(("id", "passage", "question", "answers"), (name, *case), strict=True)) for name, case in CASES.items()
]


@pytest.fixture(scope="session")
def cases(tmp_path_factory):
    """Train has `RECORDS`, and test has them without answers. Dev has a duplicate id."""
    unlabelled = [{key: value for key, value in record.items() if key != "answers"} for record in RECORDS]
    duplicates = [
        {"id": "q1", "passage": BARN, "question": f"How many {animal}?", "answers": [count]}
        for animal, count in (("goats", 40), ("hens", 15))
    ]
    return build_numeric(tmp_path_factory.mktemp("cases"), train=RECORDS, dev=duplicates, test=unlabelled)
