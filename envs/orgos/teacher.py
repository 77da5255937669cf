"""A scripted teacher for cockpit collect: a plan for each workflow, with ids from the observation."""

import re
from typing import Any


def teach(observation: dict[str, Any]) -> dict[str, Any]:
    states, message = observation["app_states"], observation["message"]

    def first(pattern: str, text: str) -> str:
        return [*re.findall(pattern, text), ""][0]

    ticket, issue = first(r"ZD-\d+", states["zendesk"]), first(r"JIRA-\d+", states["jira"])
    customer, hire = first(r"ACME-\d+", states["zendesk"]), first(r"EMP-NEW-\d+", states["workday"])
    at_risk = first(r"(ACME-\d+).*'red'", states["salesforce"])
    renamed = first(r"use '(\w+)'", message)  # a refusal gives the field's name in this episode
    assignee, owner = renamed or "owner", renamed or "owner_name"
    plans: dict[str, list[tuple[str, str, dict[str, Any]]]] = {
        "A": [
            ("zendesk", "acknowledge_ticket", {"ticket_number": ticket}),
            ("jira", "create_issue", {"title": "Bug", "linked_zendesk": ticket}),
            ("jira", "assign_owner", {"issue_id": first(r"JIRA-\d+", message), assignee: "EMP-002"}),
            ("salesforce", "get_account", {"account_id": customer}),
            ("workday", "log_sla_event", {"ticket_id": ticket, "sla_met": True}),
        ],
        "B": [
            ("workday", "create_onboarding_task", {"employee_id": hire}),
            ("workday", "provision_access", {"employee_id": hire, "app_name": "jira"}),
            ("salesforce", "assign_account_owner", {"account_id": customer, owner: hire}),
            ("jira", "assign_owner", {"issue_id": issue, assignee: hire}),
        ],
        "C": [
            ("salesforce", "flag_churn_risk", {"account_id": at_risk}),
            ("zendesk", "list_tickets", {"customer_id": at_risk}),
            ("jira", "list_issues", {"customer_id": at_risk}),
            ("salesforce", "assign_account_owner", {"account_id": at_risk, owner: "EMP-001"}),
        ],
    }
    plan = plans[observation["workflow_id"]]
    app, operation, arguments = plan[min(len(observation["completed_steps"]), len(plan) - 1)]
    return {"app": app, "operation": operation, "args": arguments}
