"""Addresses: the strings on which a link in one document and a paragraph of another are joined.

An address is `name#anchor`. A name that starts with "/" is a whole path in the corpus, or a permalink. Any other name
is the end of a path, a title or an alias. A paragraph has every address of its section, and a link has several
candidate addresses, of which the first that exists is used.
"""

import posixpath
import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import unquote

import xxhash

INDEX_NAMES = ("index", "_index", "readme")
"""A file with one of these stems is the page of its directory."""
_MAX_SUFFIX_COMPONENTS = 4
_FILE_SUFFIX = re.compile(r"(?i)\.(?:mdx?|markdown|txt|x?html?|pdf|docx)$")
_EXTERNAL_URL = re.compile(r"(?i)[a-z][a-z\d+.-]*:\S|//")


def normalize_name(name: str) -> str:
    """Keep the letters and digits of `name`, since site generators differ in how they derive slugs from the rest."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKD", name).casefold()) or name


def hash_addresses(addresses: Iterable[str]) -> list[int]:
    return [xxhash.xxh3_64_intdigest(address.encode(errors="replace")) for address in addresses]


def _split_path(path: str) -> list[str]:
    """Return the normalized components of `path`, without leading "..", a file suffix or the name of an index page."""
    components = _FILE_SUFFIX.sub("", posixpath.normpath(f"/{path}")).split("/")
    if components[-1].lower() in INDEX_NAMES:
        components.pop()
    return [normalize_name(component) for component in components if component]


def _format_path(path: str) -> str:
    return "/" + "/".join(_split_path(path))


def list_document_names(path: str, aliases: Iterable[str]) -> list[str]:
    """Return the names of the document at `path` in the corpus. `aliases` are its titles and its permalinks."""
    components = _split_path(path)[-_MAX_SUFFIX_COMPONENTS:]
    names = [_format_path(path), *("/".join(components[start:]) for start in range(len(components)))]
    for alias in aliases:
        names.append(_format_path(alias) if "/" in alias else normalize_name(alias))
    return list(dict.fromkeys([path, *filter(None, names)]))


def list_candidates(path: str, url: str) -> list[str]:
    """Return the addresses that `url`, a link in the document at `path`, may denote, best first."""
    if _EXTERNAL_URL.match(url):
        return []
    target, *fragments = (unquote(part).strip() for part in url.split("#"))
    anchor = normalize_name(fragments[-1]) if fragments else ""
    if not (target := target.replace("\\", "/").removesuffix("?").partition("?")[0]):
        return [f"{path}#{anchor}"] if anchor else []
    components, directory = _split_path(target), posixpath.dirname(path)
    names = [_format_path(posixpath.join(directory, target))]
    if target.startswith("."):
        # Most sites serve `a/b.md` as `a/b/`, which adds a level to relative URLs.
        names += [] if _FILE_SUFFIX.search(target) else [_format_path(posixpath.join(path, target))]
    elif components:
        # The root of the site, or of a wiki, may be below or above the corpus directory.
        names += [_format_path(target), "/".join(components[-_MAX_SUFFIX_COMPONENTS:])]
        names += [_format_path("/".join(components[1:]))] if target.startswith("/") and components[1:] else []
    if not directory and components:  # A file that is passed by its own path has only its base name.
        names.append(f"/{components[-1]}")
    return list(dict.fromkeys(f"{name}#{fragment}" for name in names for fragment in (anchor, "")))
