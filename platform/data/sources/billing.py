"""How codes that are assigned after the fact are spelt. A false match costs a little signal; a miss leaks."""

_GROUPERS = "(?:ms|apr|ap|ar|g)?drgs?"
_CODINGS = "icd|cim|ci[de]-?1[01]|kcd|cpt|hcpcs|opcs|ccam|hrg|ccsr?|phecodes?"
_ENDINGS = "(?:cm|pcs|proc|dx|diag|gm|am|ca|o|codes?)?"
_SYSTEM = f"(?:^|[^a-z])(?:{_CODINGS}|{_GROUPERS}){_ENDINGS}"
_WORD = "diagn[oó]s(?:[ei]|tico)|pro[cz]edur|condition|dx"
_ABBREVIATION = "(?:^|[^a-z])(?:diags?|dgns|px|procs?|prcdr|cond|ops|billing|claims?)(?:codes?|cd)?"

_ICD_10 = r"[A-Z]\d[0-9A-Z]\.[0-9A-Z]{1,4}"
_DOTTED = rf"(?i:{_ICD_10})|E?\d{{2,3}}\.\d{{1,2}}"
_UNDOTTED = r"[A-Z]\d\d(?:X*\d[0-9A-Z]{0,3}|X+\d?[A-Z])?|\d[0-9A-Z]{5}[A-Z]"  # ICD-10 and HCPCS; ICD-10-PCS

# A vocabulary's id, or a MEDS parent code: ICD10CM, CPT4/99213, mimiciv_obs_drgcodes.
VOCABULARIES = f"(?i)^[^/]*(?:{_SYSTEM}(?:[^a-z]|$)|drg)|^(?:ops|mdc|apc|revenue code)$"
# A system with a code, as in "DRG 871" or "ICD10CM/Z51.5", or text that opens with a code of ICD-10.
NAMED_CODE = rf"(?i){_SYSTEM}(?:[^a-z].*)?\d|^{_ICD_10}\b"

_SAID = f"(?:(?:{_WORD})[^/]*|(?:{_SYSTEM}|{_ABBREVIATION})(?:[^a-z/][^/]*)?)"
MEDS_CODES = (
    f"(?i)^[^/]*{_SAID}(?:/|$)|{_SAID}/",  # the first part, or any but the last, which may be free text
    rf"(?i){_SAID}[^a-z/][a-z]?\d|[/#:]{_ICD_10}$",  # the last, where it holds a code
    "(?i)^(?:surger|operation)|snomed|(?:^|/)sct/",
    f"^(?:{_DOTTED}|{_UNDOTTED})$",
)
# With a number, a code that begins so is a result, whatever else it says.
MEDS_RESULTS = r"(?i)^(?:lab|vital|measure|result|chart|triage|obs|snomed|sct/|[a-z]\d+$)"

# For OMOP rows that no vocabulary describes, as DOMAIN:source value. The less of a result, the more is suspect.
_FINDING = "^(?:OBSERVATION|MEASUREMENT):"
SOURCE_VALUES = {
    "billed_always": rf"(?i)[^a-z](?:{_CODINGS}){_ENDINGS}(?:[^a-z].*)?\d|{_FINDING}(?:.*[^a-z])?{_GROUPERS}"
    r"|(?-i:^DRUG:[CJQ]\d{4}$|^DEVICE:[A-V]\d{4}$)",
    "billed_without_number": rf"{_FINDING}(?:(?:{_DOTTED})(?:[ |]|$)|(?i:.*diagnos[ei]))|^OBSERVATION:(?:{_UNDOTTED})$",
    "billed_without_result": rf"{_FINDING}(?:{_UNDOTTED}|[7-9]\d{{2,4}}|\d{{4}}[FTU])$|^OBSERVATION:\d{{3,5}}$",
}

# MIMIC's ICU charts date weight and height back to the hospital admission.
BACK_DATED = "(?:^|/)(?:226512|226531|226707|226730)(?:/|$)"
# In MEDS, MIMIC's ICU procedures are charted at the bedside as they start and end.
CHARTED = "^PROCEDURE//(START|END)//"
