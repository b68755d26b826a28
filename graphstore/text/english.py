"""English word classes, stop words and months, in lower case."""


def create_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = create_word_set("a an the")
PREPOSITIONS = create_word_set(
    """about above across after against along amid among around as at before behind below beside besides between beyond
    by despite during except for from in inside into like near of off on onto outside over per since than through
    throughout to toward towards under unlike until upon versus via with within without"""
)
PRONOUNS = create_word_set("i you he she it we they me him her us them who whom whose which what there here")
MODALS = create_word_set("can cannot could may might must shall should will would")
AUXILIARIES = MODALS | create_word_set("am is are was were be been being has have had do does did")
DETERMINERS = ARTICLES | create_word_set("this that these those my your his her its our their each every another")
CONJUNCTIONS = create_word_set(
    "and or but nor so yet if because although though while whereas when where why how unless"
)
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
FUNCTION_WORDS = PREPOSITIONS | PRONOUNS | AUXILIARIES | DETERMINERS | CONJUNCTIONS

# Builds depend on the sets above and below, so a change requires new task versions.
STOP_WORDS = FUNCTION_WORDS | create_word_set(
    """s t all also any both not no other others same some many much more most few one ones please tell give show list
    name"""
)
"""The words that say nothing about the subject of a question."""
INDEX_STOP_WORDS = create_word_set(
    """a about after all also am an and any are as at be because been before both but by can could de did do does during
    each for from had has have he her here him his how i if in into is it its la le me more most my no not now of on one
    only or other our out over s she so some such than that the their them then there these they this those to under up
    us was we were what when where which while who whom whose why with would yes you your"""
)
"""The words that stored corpus indexes omit. `STOP_WORDS` has names ("Will", "May") and lacks particles ("de")."""
