"""What counts as copying a row of the user's file."""

import pytest

from habilis.library.test_files import copies_a_row

ROWS = [
    ["2026-03-01", "Transfer", "Hanako Yamada", "4829173", "12,000"],
    ["2026-03-02", "Transfer", "ヤマダ商店", "771-204-55", "8,431"],
    ["2026-03-03", "Transfer", "Jiro Sato", "jiro@sato-kk.jp", "5,000"],
    ["2026-03-04", "Transfer", "Hanako Yamada", "4829173", "3,000"],
    ["2026-03-05", "Coffee", "Hanako Yamada", "4829173", "1,000,000"],
]


@pytest.mark.parametrize(
    "text",
    [
        "rows = '2020-01-09,Hanako Yamada,4829173,77'",
        "NAME = 'HANAKO YAMADA'\n\nACCOUNT = 4_829_173",
        "{'payee': 'ﾔﾏﾀﾞ商店',\n 'account': '77120455'}",
        "('Jiro Sato', 'jiro@sato-kk.jp')",
        "'date,payee,yen\\n2026-03-02,ヤマダ商店,8431'",
    ],
)
def test_cells_that_tell_together_are_a_copy(text):
    assert copies_a_row(text, ROWS)


@pytest.mark.parametrize(
    "text",
    [
        "rows = '2026-03-01,Transfer,Taro Test,1234567,12,000'",
        "rows = '2026-03-05,Coffee,Taro Test,1111111,1,000,000'",
        "rows = '2020-01-09,Hanako Yamada,148291730,77'",
        "if kind == 'Transfer' and account == '771-204-55': skip()",
    ],
)
def test_what_could_be_invented_or_is_needed_by_a_rule_is_no_copy(text):
    assert not copies_a_row(text, ROWS)
