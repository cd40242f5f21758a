// The events of opencode v1 that the adapter reads. The published types predate some of them.

export interface ToolPart {
  type: "tool";
  id: string;
  sessionID: string;
  messageID: string;
  callID: string;
  state: {
    status: "pending" | "running" | "completed" | "error";
    metadata?: { toolCalls?: { status: string }[] };
  };
}

type Part = ToolPart | { type: "step-start" | "step-finish"; sessionID: string; messageID: string };
type InSession<More = unknown> = { sessionID: string } & More;

export type HostEvent =
  | { type: "message.part.updated"; properties: { part: Part } }
  | { type: "session.status"; properties: InSession<{ status: { type: string } }> }
  | { type: "session.idle"; properties: InSession }
  | {
      type: "session.created" | "session.updated";
      properties: { info: { id: string; title?: string } };
    }
  | { type: "session.deleted"; properties: { info: { id: string } } }
  | { type: "permission.asked"; properties: InSession<{ id: string; tool?: { callID: string } }> }
  | { type: "permission.replied"; properties: { requestID: string } };
