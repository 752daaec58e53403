"""Clang mends or drops what an error touches. Such a function is refused, and never run."""

import pytest

from mtpcheck._internal.install.cuda_parser.functions import lower_function
from mtpcheck._internal.install.cuda_parser.unit import Unit
from mtpcheck_testkit.cuda import line_of

DECLARATIONS = """
#include <absent/library.h>
typedef Unknown Alias;
typedef Alias AliasOfAlias;
enum { FROM_UNKNOWN = UNKNOWN_VALUE, AFTER_IT };
constexpr int SIZE = UNKNOWN_VALUE;
constexpr int COMPUTED = AFTER_IT + 1;
constexpr int width() { return sizeof(Alias); }
constexpr int WIDTH = width();
int global = UNKNOWN_VALUE;
Unknown collection;
struct Broken { Unknown first; int second; };
struct Narrowed { Alias first; int second; };
struct Sound {
  int x;
  int broken_method() { return UNKNOWN_VALUE; }
};
template <int N> int constant() { return N; }
template <int> struct Traits { typedef int type; };
template <> struct Traits<1> { typedef Unknown type; };
int overloaded(int n) { return n; }
int overloaded(Unknown a, Unknown b) { return 0; }
int broken_function() { return UNKNOWN_VALUE; }
#define EACH for (auto item : collection)
#define COUNT_ALL EACH n++
"""
#: Statements that an error affects, and words of the reason.
AFFECTED = {
    "unknown_function": ("unknown_function(n);", "undeclared identifier 'unknown_function'"),
    "syntax": ("n = (1 + ;", "expected expression"),
    "typedef": ("Alias x = n;", "in Alias: unknown type name 'Unknown'"),
    "typedef_of_typedef": ("n = (AliasOfAlias)n;", "in AliasOfAlias: in Alias"),
    "enumerator": ("n = AFTER_IT;", "in AFTER_IT: use of undeclared identifier"),
    "template_argument": ("n = constant<COMPUTED>();", "in COMPUTED: in AFTER_IT"),
    "constant": ("n = SIZE;", "in SIZE"),
    "constant_from_function": ("n = WIDTH;", "in WIDTH: in width: in Alias"),
    "global": ("n = global;", "in global"),
    "struct": ("n = sizeof(Broken);", "in Broken"),
    "layout": ("n = sizeof(Narrowed);", "Narrowed"),
    "trait": ("Traits<1>::type x = n;", "Unknown"),
    "dropped_loop": ("for (auto item : collection) n++;", "the declaration of collection"),
    "dropped_loop_in_macro": ("COUNT_ALL;", "the declaration of collection"),
}
UNAFFECTED = {
    "sound_member": "Sound s{n}; n = s.x;",
    "sound_trait": "Traits<0>::type x = n;",
    "sound_overload": "n = overloaded(n);",
    "call_of_broken_function": "if (n) broken_function();",
    "same_name": 'int collection = n; /* Alias */ const char* text = "Broken";',
}
STATEMENTS = {name: code for name, (code, _) in AFFECTED.items()} | UNAFFECTED
TEXT = DECLARATIONS + "".join(
    f"void run_{name}(int n) {{\n  {code} // {name}.\n}}\n" for name, code in STATEMENTS.items()
)


@pytest.fixture(scope="module")
def lower(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    (root / "file.cu").write_text(TEXT)
    unit = Unit(root, [], "file.cu")

    def lower_by_name(name):
        assert unit.find_by_name(name)
        return lower_function(unit, unit.functions[name])

    return lower_by_name


@pytest.mark.parametrize("name", AFFECTED)
def test_a_function_that_an_error_affects_is_refused_at_that_line(lower, name):
    lowered = lower(f"run_{name}")
    assert AFFECTED[name][1] in lowered["refused"]
    assert (lowered["path"], lowered["line"]) == ("file.cu", line_of(TEXT, f"// {name}."))
    assert "body" not in lowered


@pytest.mark.parametrize("name", UNAFFECTED)
def test_an_error_elsewhere_does_not_matter(lower, name):
    lowered = lower(f"run_{name}")
    assert "refused" not in lowered
    assert "unknown" not in str(lowered["body"])
