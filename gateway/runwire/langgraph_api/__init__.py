"""The LangGraph server API, under `/langgraph`, translated onto Runwire's commands and its log.

`routes` speaks HTTP. `run_requests` decides what a request for a run means: a new run, with a plan
from `run_plans`, or a waiting one that goes on, in `resume`. `streams` turns the log back into what
the clients expect. Nothing here is executed.
"""

from runwire.langgraph_api.routes import routes
from runwire.langgraph_api.routes.mounting import mounted
from runwire.langgraph_api.routes.routing import token_of

__all__ = ["mounted", "routes", "token_of"]
