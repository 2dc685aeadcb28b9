"""How codes that are assigned after the fact are spelt. A false match costs a little signal; a miss leaks."""

_SYSTEMS = "(?:icd|cim|kcd|cpt|hcpcs|opcs|ccam|hrg|ccsr?|phecodes?|(?:ms|apr|ap|ar|g)?drgs?)"
_SYSTEM = f"(?:^|[^a-z]){_SYSTEMS}(?:cm|pcs|proc|dx|gm|am|ca|o|codes?)?"
_WORDS = "diagnos(?:[ei]|tico)|pro[cz]edur|condition"
_ABBREVIATION = "(?:^|[^a-z])(?:dx|diags?|dgns|px|procs?|prcdr|cond|ops|billing|claims?)"

# A vocabulary's id, or a MEDS parent code: ICD10CM, CPT4/99213, mimiciv_obs_drgcodes.
VOCABULARIES = f"(?i)^[^/]*(?:{_SYSTEM}(?:[^a-z]|$)|drg)|^(?:ops|mdc|apc|revenue code)$"

_DOTTED = r"[A-Z]\d[0-9A-Z]\.[0-9A-Z]{1,4}|E?\d{3}\.\d{1,2}"
_UNDOTTED = r"[A-Z]\d\d(?:X*\d[0-9A-Z]{0,3}|X+[A-Z])?"

# In MEDS, the first part of a code or any but its last says what it is; the last may be free text.
_SAID = f"(?:(?:{_WORDS})[^/]*|(?:{_SYSTEM}|{_ABBREVIATION})(?:[^a-z/][^/]*)?)"
MEDS_CODES = (f"(?i)^[^/]*{_SAID}(?:/|$)|{_SAID}/", "(?i)^snomed", f"^(?:{_DOTTED}|[A-Z]\\d{{3}}[0-9A-Z]{{0,3}})$")

# In OMOP, source values of rows that no vocabulary may describe. The fewer results a row has, the more is suspect.
SOURCE_VALUES = {
    "billed_always": f"(?i)(?:^|[^a-z])(?:ms|apr|ap|ar|g)?drg|{_SYSTEM}[^a-z].*\\d",
    "billed_without_number": f"^(?:{_DOTTED}|[A-V]\\d{{4}})$",
    "billed_finding": f"^(?:{_UNDOTTED})$|(?i:diagnos[ei])",
    "billed_bare_finding": r"^(?:[7-9]\d{2,4}|\d{4}[FTU])$",  # symptoms in ICD-9; tests and measures in CPT
}

# MIMIC's ICU charts date weight and height back to the hospital admission.
BACK_DATED = "(?:^|/)(?:226512|226531|226707|226730)(?:/|$)"
# In MEDS, MIMIC's ICU procedures are charted at the bedside as they start and end.
CHARTED = "^PROCEDURE//(START|END)//"
