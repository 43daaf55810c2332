"""A message that is revived without its validators is the one that LangGraph would give."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from runwire.graphs.serializers import made_safe

RAW_CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}


def edited(message, **fields):
    vars(message).update(fields)
    return message


MESSAGES = {
    "human": HumanMessage("Hi", id="m1", name="Ann"),
    "empty": HumanMessage(""),
    "blocks": HumanMessage([{"type": "text", "text": "Hi"}]),
    "an extra field": HumanMessage("Hi", mood="glad"),
    "system": SystemMessage("Be brief"),
    "usage": AIMessage("Hello", usage_metadata=USAGE, response_metadata={"model": "m"}),
    "a call": AIMessage("", tool_calls=[{"name": "look", "args": {"q": 1}, "id": "c1"}]),
    "a raw call": AIMessage("", additional_kwargs={"tool_calls": [RAW_CALL]}),
    "a raw call alone": edited(
        AIMessage("", additional_kwargs={"tool_calls": [RAW_CALL]}), tool_calls=[]
    ),
    "a call with no type": edited(AIMessage(""), tool_calls=[{"name": "a", "args": {}, "id": "c"}]),
    "a result": ToolMessage("42", tool_call_id="c1", artifact={"rows": [1]}, status="error"),
}


@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_comes_back_as_langgraphs_own_serializer_gives_it(name):
    stock = JsonPlusSerializer()
    stored = stock.dumps_typed(MESSAGES[name])

    ours, theirs = made_safe(stock).loads_typed(stored), stock.loads_typed(stored)

    assert type(ours) is type(theirs)
    assert ours == theirs
    assert ours.model_fields_set == theirs.model_fields_set
    assert stock.dumps_typed(ours) == stock.dumps_typed(theirs)
    ours.content = "Changed"
    assert ours.model_copy(deep=True).text == "Changed"
