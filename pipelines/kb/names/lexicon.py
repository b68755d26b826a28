"""Paraphrases of common relation names, for generating questions and for separating schema words from names.

An entry has: the words of a relation name that select it; synonymous nouns; verbs whose subject is the triple's head;
verbs whose subject is its tail; and the question words that ask for the tail.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphstore.text.naming import stem_word

_ENTRIES = """
birth born: birth; born, born, born in; ;
death died: death; die, died, died in, die in, died on, pass away, passed away; ;
burial buried: grave; buried, buried in, laid to rest; ;
birthdate birthday dob: birthday, birthdate, date of birth, birth date; born, born on; ; when
place location located site venue address where: location, place, city, town; located in, situated in, in, held in; ; where
birthplace hometown: home town, hometown, birthplace, native city, place of birth; born in, come from, came from, from, grow up in; ; where
city town municipality: city, town, location; in, located in, based in, situated in; ; where
country nation: country, nation, state; in, from, located in, based in, come from, belong to; ; where
region state province county district continent: region, area; in, located in, lie in, lies in; ; where
nationality citizenship citizen: nationality, citizenship, country; from, citizen of, come from; ;
residence live home: home, residence; live, live in, lives in, lived in, reside in; ; where
headquarters hq office base: headquarters, seat, head office, office; based in, headquartered in, sit in; ; where
contained within: location; in, located in, situated in, lie in, lies in, part of, belong to, inside; contain, contains;
contains include: parts, contents; contain, contains, include, includes; in, located in, lie in, inside;
part component: part, component; include, includes, consist of; part of, belong to, belongs to, in;
capital: capital, capital city, seat of government; ; ;
border neighbour neighbor adjacent: neighbour, neighbor; border, borders, next to; border, borders, next to;
coordinates latitude longitude: coordinates, position, latitude and longitude; ; ;
date time day when birthday dob: date, day, year; ; ; when
year: year; date from, in, from; ; when
release premiere: release; released, released in, come out, came out, appear, premiered; ;
publish publisher publication: publisher; published, published by, come out; publish, published, put out;
found founder establish inception formation: founder; founded, established, set up, started; founded, set up, start;
start begin: start, beginning; start, started, begin, began; ;
end finish: end; end, ended, finish, finished; ;
hire join: start; hired, join, joined, start; ;
built build builder construction: builder; built, constructed; build, built;
author writer written wrote write: author, writer; written by; write, wrote, written, authored, penned;
director direct: director; directed by, made by; direct, directed, made;
creator create maker made: creator, maker; created by, made by; create, created, make, made;
manufacturer producer vendor supplier: maker, supplier; made by, come from; make, makes, made, produce, supply, supplies;
composer artist performer singer: artist, musician; by, sung by; compose, perform, sing, sang, recorded;
inventor discoverer: inventor; invented by, discovered by; invent, invented, discover, discovered;
actor cast star: actor, actors, cast, star; star, starred, feature; act in, acted in, appear in, play in, starred in;
character role: role, part; play, played; ;
member: member, members, people; ; belong to, belongs to, belonged to, at, work at, worked at, affiliated with; who
memberof membership affiliation affiliated institution organisation organization: affiliation, institution, organisation, organization; affiliated with, associated with, belong to, work, work at, work for, worked at, at; ; where
employer work company firm: employer, company, workplace; work, work at, works at, work for, works for, worked at; employ, employs;
employee staff: employee, staff, people; employ, employs; work at, works at, work for, works for;
department team division unit group: department, team; work in, works in, in, belong to, belongs to; ;
club: club, team; play for, plays for; ;
manager supervisor boss report: manager, boss, supervisor; report to, reports to, work under; manage, manages, supervise; who
leader lead head chief ceo president chair captain: head, leader, chief; led by, run by; lead, leads, run, runs, in charge of; who
owner own: owner; owned by, belong to, belongs to; own, owns, responsible for;
occupation profession job position: job, occupation, profession, role; work as, works as, do for a living; ;
education educated alma alumni school university college: school, university; study, study at, studied at, attend, graduate from; ;
advisor adviser teacher mentor: teacher, advisor, mentor; study under, studied under; teach, taught, advise; who
spouse married wife husband partner: spouse, wife, husband, partner; marry, married, married to; marry, married; who
parent: parent, parents; child of; ;
father: father, dad; ; ; who
mother: mother, mum, mom; ; ; who
child children: child, children, son, daughter, kids; parent of; ; who
sibling brother sister: sibling, brother, sister; ; ; who
gender sex: gender, sex, man or woman, male or female; ; ;
given first forename: first name, given name, forename; ; ;
family last surname: surname, last name, family name; ; ;
name label title: name; called, named, known as; ;
award prize honour honor medal: prize, award, honour; win, won, receive, received, get, got, awarded, honoured, honored, honoured with; given to, awarded to, go to, went to;
winner recipient laureate: winner, winners, recipient, laureate; awarded to, go to, went to; win, won, receive, received, got;
category field discipline subject area domain: category, field, discipline, subject, area; in, belong to, fall under; ;
type kind class instance: type, kind, sort, class; ; ;
genre style: genre, kind, type, style, sort; ; ;
topic tag keyword theme about: topic, theme, subject; about, deal with, described by; describe, describes;
description comment abstract summary note: description, summary, comment, note, explanation; about, for; describe; why
reason motivation cause purpose: reason, cause, motive; for, due to, caused by; cause, causes; why
language: language, tongue; speak, speaks, in, written in; spoken in;
religion: religion, faith; believe in, follow; ;
currency: currency, money; use, pay with; used in;
price cost fee: price, cost; cost, costs, sell for; ; how much
salary wage pay income revenue: salary, pay, income, earnings; earn, earns, make, paid; ; how much
population inhabitants: population, inhabitants, people; ; live in; how many
count quantity amount total stock: number, count, amount; ; ; how many
number id identifier code: number, code, id; ; ;
age: age; ; ; how old
height elevation altitude: height; ; ; how tall, how high
weight mass: weight; weigh, weighs; ; how heavy, how much
length duration runtime: length; last, lasts, take, run; ; how long
size area capacity: size; ; ; how big, how large
rating score vote: rating, score; rated; ; how good
color colour: colour, color; ; ;
material ingredient: material, ingredient; made of, made from, contain, contains; used in;
email mail: email, email address; ; ;
phone telephone mobile: phone, phone number, number; ; ;
website url homepage: website, site, home page, link; ; ;
status: status, state; ; ;
customer client buyer: customer, client, buyer; sold to, bought by; buy, bought, order, ordered; who
depend require prerequisite: dependency, requirement; depend on, depends on, need, needs, require; needed by;
successor next follower: successor; followed by; follow, succeed, succeeded, come after, came after;
predecessor previous: predecessor; follow, come after; precede, come before, came before;
treat treatment: treatment; treat, treats, help with, used for; treated with;
symptom effect: symptom, sign, effect; cause, causes; ;
"""  # noqa: E501


class Entry(NamedTuple):
    nouns: list[str]
    head_verbs: list[str]
    tail_verbs: list[str]
    wh_words: list[str]


def _build_index(normalize: Callable[[str], str]) -> dict[str, list[Entry]]:
    entries: dict[str, list[Entry]] = {}
    for line in _ENTRIES.strip().splitlines():
        keys, parts = line.split(":")
        entry = Entry(*([phrase.strip() for phrase in part.split(",") if phrase.strip()] for part in parts.split(";")))
        for key in dict.fromkeys(map(normalize, keys.split())):
            entries.setdefault(key, []).append(entry)
    return entries


_BY_WORD, _BY_STEM = _build_index(str), _build_index(stem_word)


def find_entries(word: str) -> list[Entry]:
    """Return the entries of `word` or, if it has none, of its stem."""
    return _BY_WORD.get(word) or _BY_STEM.get(stem_word(word), [])
