"""The lowercase English vocabulary of the number grammar."""

from graphstore.text.english import MONTH_NAMES, create_word_set

ZEROS = create_word_set("zero nought naught")
DIGITS = create_word_set("one two three four five six seven eight nine")
TEENS = create_word_set("ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen")
TENS_IN_ORDER = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
TENS = frozenset(TENS_IN_ORDER)
SMALL = DIGITS | TEENS | TENS | ZEROS

_POWERS = {"hundred": 2, "thousand": 3, "lakh": 5, "million": 6, "crore": 7, "billion": 9, "trillion": 12}
_POWERS |= {"quadrillion": 15, "quintillion": 18, "sextillion": 21, "septillion": 24}
SCALES = {"dozen": 12} | {word: 10**power for word, power in _POWERS.items()}
SHORT_SCALES = {"doz": 12, "dz": 12, "mn": 10**6, "mln": 10**6, "mil": 10**6, "mio": 10**6}
SHORT_SCALES |= {"bn": 10**9, "bln": 10**9, "bil": 10**9, "tn": 10**12, "trn": 10**12, "tln": 10**12}
SHORT_SCALES |= {"lac": 10**5, "lacs": 10**5, "mlns": 10**6, "blns": 10**9, "tril": 10**12, "milliard": 10**9}
SCALES_AFTER_A_NUMBER = SCALES | {f"{word}s": SCALES.get(word, 12) for word in (*SCALES, "doz", "dz")} | SHORT_SCALES
SCALE_LETTERS = {"k": 10**3, "m": 10**6, "mm": 10**6, "b": 10**9, "t": 10**12, "tr": 10**12}
INDIAN_SCALES = dict.fromkeys(("l", "lk", "lkh", "lks", "lpa"), 10**5) | {"cr": 10**7, "crs": 10**7}
INDIAN_SCALES |= {"arab": 10**9, "kharab": 10**11}
LAKH_CURRENCIES = create_word_set("\u20b9 \u20a8 rs inr rupee rupees pkr npr lkr bdt tk taka")
"""The currencies with which `INDIAN_SCALES` apply. With others, `L` is unknown and `CR` may mean credit."""

_IRREGULAR_ORDINALS = {"one": "first", "two": "second", "three": "third", "five": "fifth", "eight": "eighth"}
_IRREGULAR_ORDINALS |= {"nine": "ninth", "twelve": "twelfth"} | {word: word[:-1] + "ieth" for word in TENS}
ORDINALS = {_IRREGULAR_ORDINALS.get(word, word + "th"): word for word in (*sorted(SMALL - ZEROS), "zero", *_POWERS)}
"""Each ordinal's cardinal."""
ORDINALS["nineth"] = "nine"
ORDINAL_SUFFIXES = create_word_set("st nd rd th")
INDEFINITE_ARTICLES = create_word_set("a an")

MONTHS = {name[:length]: number for number, name in enumerate(MONTH_NAMES, 1) for length in (3, None)}
MONTHS["sept"] = 9
FULL_MONTHS = frozenset(MONTH_NAMES)
WEEKDAYS = create_word_set("monday tuesday wednesday thursday friday saturday sunday")

PERCENT_WORDS = create_word_set("% percent percents pct percentage percentum")
YARD_WORDS = create_word_set("yard yards yd yds yarder yarders")
_TIME_UNITS = create_word_set("nanosecond microsecond millisecond second sec minute min hour hr day week wk fortnight")
_TIME_UNITS |= create_word_set("month year yr decade")
DURATION_WORDS = (
    _TIME_UNITS | {f"{unit}s" for unit in _TIME_UNITS} | create_word_set("century centuries millennium millennia")
)
MEASURES = create_word_set(
    """mm cm m km ft mi nm nmi sq ha mg g kg t kt lb lbs oz ml cl l cc mph kph kmh rpm hp w kw mw gw kwh mwh gwh
    v kv mah hz khz mhz ghz kb mb gb tb kbps mbps gbps px dpi db ms h x pt pts ppm psi kcal cal bpm bp bps
    \u00b5m \u00b5g"""
)

CURRENCY_SIGNS = frozenset("$\u00a2\u00a3\u00a4\u00a5\u0e3f\uff04\uffe1\uffe5") | {*map(chr, range(0x20A0, 0x20C1))}
CURRENCY_CODES = create_word_set(
    """usd eur gbp jpy cny rmb chf aud nzd hkd sgd inr krw brl mxn zar sek nok dkk isk pln czk huf ron bgn uah ils nis
    aed sar qar kwd egp ngn kes idr myr thb vnd twd pkr bdt lkr clp dem frf btc hrk rsd kzt byn irr iqd jod omr bhd
    ghs tzs ugx npr xof xaf itl nlg cnh ntd eek ltl lvl skk zwl etb mmk mnt uzs azn lbp tnd dzd xpf stg"""
)
CAPITAL_CURRENCY_CODES = create_word_set("CAD RUB TRY PHP COP PEN ARS DM CFA ETH")
"""In lower case, these are other words."""
SCALED_CURRENCY_CODES = {
    short + code: scale
    for short, scale in (SCALE_LETTERS | SHORT_SCALES).items()
    for code in create_word_set("usd eur gbp chf jpy sek nok dkk pln aud cad euro euros")
    if short in ("k", "m", "b", "mn", "bn", "mln", "bln")
}
"""`MEUR`, `bnUSD`, `TEUR`. The T is German and Scandinavian for thousand; `TUSD` is also a name."""
SCALED_CURRENCY_CODES |= dict.fromkeys(("teur", "teuro", "tchf", "tgbp", "tsek", "tnok", "tdkk"), 10**3)
CURRENCY_PREFIXES = create_word_set(
    "rs rp rm kr sfr skr nkr dkr ffr ksh kshs shs ush tsh tk dh dhs rbs z\u0142 k\u010d"
)
AMBIGUOUS_CURRENCY_PREFIXES = create_word_set("r n p k y w sh bt fr ft php euro euros yen yuan dlrs")
"""Money only before a large amount: `R250 million`, but not `R2`."""
_CURRENCIES = create_word_set(
    """dollar euro pound cent rupee rouble ruble peso franc shilling dinar dirham riyal rial shekel lira zloty forint
    guilder florin ducat drachma peseta escudo hryvnia rupiah ringgit baht rand yen yuan naira taka guinea livre thaler
    kopek kopeck buck bitcoin deutschmark eurocent afghani bolivar kuna tenge birr cedi kyat lev manat tael dlr kwacha
    pula lari hryvna tugrik pataca quetzal lempira metical kwanza ariary dalasi gulden reichsmark groat farthing"""
)
CURRENCY_NAMES = _CURRENCIES | {f"{name}s" for name in _CURRENCIES}
CURRENCY_NAMES |= create_word_set(
    """pence penny pennies sterling quid renminbi lire krona krone kronor kroner koruna reais kr bolivares leva lei
    zlotych korun kronur markka denarii sesterces paise cts z\u0142 z\u0142oty k\u010d"""
)
AMBIGUOUS_CURRENCY_NAMES = create_word_set("won real reals mark marks crown crowns dong sol soles som kip dram drams")
"""Money only after a large amount or a country: `5 billion won`, but not `the other 5 won`."""
CURRENCY_COUNTRIES = create_word_set(
    """us american canadian australian zealand new hong kong singapore taiwan taiwanese british swiss french belgian
    german deutsche dutch italian spanish swedish norwegian danish czech polish hungarian russian turkish egyptian
    israeli saudi indian pakistani chinese japanese south korean thai philippine mexican argentine brazilian african
    nigerian kenyan gold silver sri costa uk hk nz singaporean icelandic"""
)
