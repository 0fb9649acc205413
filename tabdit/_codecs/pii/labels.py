"""Classify column labels. A label is evidence only together with values that match it."""

# ruff: noqa: SIM905

import re
from collections.abc import Hashable

_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ID_WORDS = frozenset("id no nr num number nbr key uid".split())
_PERSONS = frozenset(
    """applicant agent author borrower buyer caller cardholder caregiver cashier client clinician contact
    cust customer doctor donor driver emp employee guest holder member nurse passenger patient person
    physician player rep salesperson staff student subject subscriber teacher technician tenant user
    visitor""".split()
)
_RELATIVES = frozenset(
    """approver assignee boss father friend guarantor guardian manager mentor mgr mother owner referrer
    reviewer spouse supervisor""".split()
)
_STAFF = frozenset(
    """agent approver assignee boss by caregiver cashier clinician doctor manager mentor mgr nurse physician
    rep reviewer salesperson supervisor teacher technician""".split()
)
_PARTIES = frozenset("beneficiary counterparty partner payee payer receiver recipient sender".split())
_REFERENCE_WORDS = frozenset(
    "by from orig original parent prev previous ref referred reply reports to".split()
)
_ACCOUNTS = frozenset(
    """acc account acct bban card cc cell fax iban insurance licence license mobile mrn msisdn national nhs
    pan passport phone policy security ssn tax tel telephone""".split()
)
_UNAMBIGUOUS_ACCOUNTS = _ACCOUNTS - {"cell", "insurance", "national", "policy", "security", "tax"}
_NAME_PARTS = frozenset("christian family first full given last maiden middle nick".split())
_NAME_WORDS = frozenset(
    """apellido firstname fname forename fullname lastname lname nachname prenom surname username
    vorname""".split()
)
_NON_PERSON_NOUNS = frozenset(
    """activity airport album article brand breed category city color colour company country county
    department district drug film genre hospital item league location model movie neighborhood neighbourhood
    park place product province region school shop sku stadium state station store street team title town
    type university venue""".split()
)
_QUANTITIES = frozenset(
    """age amount amt balance cost count day days distance duration fee height hour hours income length
    level limit minutes month n pct percent points price qty quantity rank rate rating salary sales score
    seconds size sum total value volume week weight year years""".split()
)


# Amounts whose values are too few or too varied for a personal number, but can recur as codes do.
_AMOUNTS = frozenset(
    """area bonus budget capacity cents charge credit debit deposit elapsed elevation fare gain gross
    installment instalment interest loss net paid pay payment population premium profit refund rent revenue
    secs spend subtotal tariff tax time timestamp turnover wage""".split()
)
_POSTAL_WORDS = frozenset("cep pincode plz postal postalcode postcode postleitzahl zip zipcode".split())
_CODE_WORDS = frozenset("barcode code ean fips gtin isbn mcc naics plu sic sku upc".split())
_CODED_NOUNS = frozenset(
    """article branch category county department dept district item merchant movie municipality outlet product
    region route school shop site station store supplier vendor warehouse zone""".split()
)


def split_label(label: Hashable) -> list[str]:
    """Return the lower-case words of a label in snake case, camel case or plain text."""
    return [word.lower() for word in _WORD_PATTERN.findall(str(label))]


def is_non_person_label(label: Hashable) -> bool:
    """Return whether the head noun is a location or a product: "customer_city", but not "store_manager"."""
    nouns = [word for word in split_label(label) if word not in {*_ID_WORDS, "name", "code"}]
    return bool(nouns) and nouns[-1] in _NON_PERSON_NOUNS


def is_quantity_label(label: Hashable) -> bool:
    words = split_label(label)
    return bool(_QUANTITIES.intersection(words)) or (len(words) > 1 and words[0] in ("num", "number", "no"))


def is_magnitude_label(label: Hashable) -> bool:
    """Return whether integers under this label are amounts or times, however they are distributed."""
    return is_quantity_label(label) or bool(_AMOUNTS.intersection(split_label(label)))


def is_postal_label(label: Hashable) -> bool:
    """Return whether the label denotes postcodes, as "billing_zip" does and "zip_population" does not."""
    words = split_label(label)
    nouns = [word for word in words if word != "code"]
    return words[-2:] == ["post", "code"] or (bool(nouns) and nouns[-1] in _POSTAL_WORDS)


def is_code_label(label: Hashable) -> bool:
    """Return whether the label denotes codes of things, as "sku", "store" and "product_no" do."""
    words = split_label(label)
    if words and words[-1] in _CODE_WORDS:
        return True
    nouns = [word for word in words if word not in _ID_WORDS]
    is_ratio = "per" in words or "by" in words
    return bool(nouns) and nouns[-1] in _CODED_NOUNS and not (is_ratio or is_magnitude_label(label))


def is_name_label(label: Hashable) -> bool:
    """Return whether the label denotes personal names, as "surname" and "patient_name" do."""
    words = split_label(label)
    if _NAME_WORDS.intersection(words):
        return True
    return len(words) > 1 and words[-1] == "name" and words[-2] in _NAME_PARTS | _PERSONS | _RELATIVES


def is_person_label(label: Hashable) -> bool:
    """Return whether the label suggests persons, as "doctor" and "name" do."""
    words = split_label(label)
    return words == ["name"] or (bool(words) and words[-1] in {*_PERSONS, *_RELATIVES, "by"})


def is_staff_label(label: Hashable) -> bool:
    """Return whether the label denotes persons who serve many others, as "doctor_name" and "sold_by" do."""
    nouns = [word for word in split_label(label) if word not in {*_ID_WORDS, "name", "email"}]
    return bool(nouns) and nouns[-1] in _STAFF


def is_party_label(label: Hashable) -> bool:
    """Return whether the label suggests a mix of persons and organizations, as "payee" does."""
    return bool(_PARTIES.intersection(split_label(label)))


def is_id_label(label: Hashable) -> bool:
    words = split_label(label)
    return (
        bool(words)
        and words[-1] in _ID_WORDS
        and not (is_non_person_label(label) or is_quantity_label(label))
    )


def is_personal_id_label(label: Hashable) -> bool:
    """Return whether the label denotes IDs of persons or their accounts, as "customer_no" does."""
    words = split_label(label)
    if len(words) == 1:
        words = re.sub(r"(id|no|nr|number)$", r" \1", words[0]).split()
    nouns = _PERSONS | _RELATIVES | _PARTIES | _ACCOUNTS
    return len(words) > 1 and words[-1] in _ID_WORDS and words[-2] in nouns and not is_quantity_label(label)


def is_account_label(label: Hashable) -> bool:
    """Return whether long numbers under this label are personal, as under "phone" or "account_to"."""
    nouns = [word for word in split_label(label) if word not in _REFERENCE_WORDS]
    return bool(nouns) and nouns[-1] in _UNAMBIGUOUS_ACCOUNTS | _PARTIES and not is_quantity_label(label)


def is_reference_label(label: Hashable, target_label: Hashable) -> bool:
    """Return whether `label` suggests a foreign key to `target_label`, as "other_client" does."""
    words = split_label(label)
    nouns = [word for word in words if word not in _ID_WORDS]
    if not nouns or is_quantity_label(label):
        return False
    if nouns[-1] in split_label(target_label):
        return True
    is_relation = nouns[-1] in _RELATIVES | _PARTIES | _REFERENCE_WORDS or bool(_PARTIES.intersection(words))
    return is_relation and not is_non_person_label(label)
