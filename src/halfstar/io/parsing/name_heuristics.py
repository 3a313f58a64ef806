"""Token-based heuristics for unknown column names: `review_profilename` suggests a user, `release_year` no role."""

import re
import unicodedata
from functools import lru_cache

from halfstar.io.parsing.column_names import get_name_role

# Nouns in addition to `NAMES_BY_ROLE`, including some from other languages, without accents.
_NOUNS_BY_ROLE = {
    "user": "u usr who profile guest student learner taster diner listener player buyer shopper consumer subscriber "
    "respondent participant judge voter annotator assessor patron kunde kunden nutzer benutzer usuario cliente "
    "utilisateur utente gebruiker klant uzytkownik 用户",
    "item": "i what prod wine whisky coffee restaurant hotel course album artist app video series venue dish listing "
    "podcast episode manga poi artikel produkt buch pelicula producto articulo libro filme produto livro produit "
    "livre prodotto articolo boek 电影 物品 商品",
    "rating": "r point mark preference liking taste punkte bewertung wertung sterne nota puntuacion calificacion "
    "valoracion avaliacao voto valutazione beoordeling cijfer ocena 评分",
}
_ROLE_BY_NOUN = {noun: role for role, nouns in _NOUNS_BY_ROLE.items() for noun in nouns.split()}
_ID_SUFFIX_REGEX = re.compile(r"(uuid|id|idx|key|code|name|no|nr|number|hash)$")
_ATTRIBUTE_TOKEN_REGEX = re.compile(
    r"year|yr|month|age|birth|released?|published|price|cost|runtime|pages|url|uri|link|zip|country|city|gender|"
    r"category|director|avg|average|mean|median|total|num|helpful"
)


@lru_cache(1024)
def _tokenize_name(name: str) -> list[str]:
    """Split at punctuation and camel case into case-folded tokens, without accents or parenthesized text."""
    stripped_name = re.sub(r"[\u0300-\u036f]|\(.*\)", "", unicodedata.normalize("NFD", name[:200]))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", stripped_name).casefold())


def is_attribute_name(name: str) -> bool:
    """Whether `name` denotes an attribute of a user or an item, such as `year` or `avg_rating`."""
    return any(map(_ATTRIBUTE_TOKEN_REGEX.fullmatch, _tokenize_name(name)))


def get_head_noun(name: str) -> str:
    """The last token of `name`, ignoring suffixes such as `id` and `name`; empty if there is none."""
    for token in reversed(_tokenize_name(name)):
        if token in _ROLE_BY_NOUN or get_name_role(token) not in (None, "other"):
            return token
        if stem := _ID_SUFFIX_REGEX.sub("", token):
            return stem
    return ""


def suggest_role(name: str) -> str | None:
    """The role that the head noun of `name` suggests: "user", "item", "rating" or None."""
    noun = get_head_noun(name)
    role = _ROLE_BY_NOUN.get(noun) or _ROLE_BY_NOUN.get(noun.removesuffix("s")) or get_name_role(noun)
    if role == "value":
        role = "rating"
    return role if role in _NOUNS_BY_ROLE and not is_attribute_name(name) else None


def has_role_prefix(name: str, role: str) -> bool:
    """Whether the first token of `name` suggests `role`, as in `user_index` or `item2`."""
    tokens = _tokenize_name(name)
    return bool(tokens) and suggest_role(tokens[0].rstrip("0123456789")) == role


def are_generated_names(names: list[str]) -> bool:
    """Whether `names` are default column labels, such as `V1,V2,V3`, `_c0,_c1,_c2` or `a,b,c`."""
    are_numbered = len({re.sub(r"\d+$", "0", name) for name in names}) == 1
    return len(set(names)) > 1 and (are_numbered or "abcd".startswith("".join(names).lower()))
