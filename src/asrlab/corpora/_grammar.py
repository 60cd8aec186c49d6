"""The grammar of the voice commands that the synthetic corpus speaks."""

from itertools import product

_ROOMS = "kitchen|bedroom|garage|office|hall|garden"
_DIGITS = "one|two|three|four|five|six|seven|eight|nine"
_ZH_ROOMS = "厨房|卧室|车库|书房|客厅|花园"
_ZH_DIGITS = "一|二|三|四|五|六|七|八|九"

# The sentence templates of each language. A template is a sequence of slots, and a slot lists its
# alternative words with `|` between them.
_TEMPLATES = {
    "en": [
        ("turn|switch", "on|off", "the", _ROOMS, "light|fan|heater|radio"),
        ("open|close|lock|check", "the|my", _ROOMS, "door|window"),
        ("set|start|cancel", "timer|alarm", _DIGITS, "now|today|please"),
        ("call|dial", _DIGITS, _DIGITS, _DIGITS),
        ("move|go|turn", "left|right|up|down|back", _DIGITS, "steps|metres"),
        ("play|stop|find", "some|the|my", "music|news|jazz|stories", "now|today|please"),
    ],
    "zh": [
        ("请|帮我|马上", "打开|关闭", _ZH_ROOMS, "的", "灯|风扇|空调|电视"),
        ("请|帮我|马上", "检查|锁上|打开", _ZH_ROOMS, "的", "门|窗户"),
        ("设置|取消", "今天|明天|后天", _ZH_DIGITS, "点", "的", "闹钟|提醒"),
        ("呼叫|拨打", _ZH_DIGITS, _ZH_DIGITS, _ZH_DIGITS),
        ("请|马上", "向", "左|右|前|后", "走|移动", _ZH_DIGITS, "步|米"),
        ("请|帮我|马上", "播放|停止|寻找", "今天|我|新", "的", "音乐|新闻|故事|电影"),
    ],
}
_WORD_SEPARATORS = {"en": " ", "zh": ""}


def sentences_by_template(language: str) -> list[list[str]]:
    """Return all the sentences of each template. No two templates share a sentence."""
    separator = _WORD_SEPARATORS[language]
    sentences = []
    for template in _TEMPLATES[language]:
        slots = [slot.split("|") for slot in template]
        sentences.append([separator.join(words) for words in product(*slots)])
    return sentences
