// The profile page: shows the tab and the part that the address names.

const TABS = { summary: summaryView, timeline: timelineView, memory: memoryView, layouts: layoutsView, steps: treeView };
/** These have the panel beside them all the time, so that choosing a part moves nothing. */
const WITH_PANEL = ["summary", "timeline", "steps"];
/** Each is an element, whose `update()` brings it into line with the address. */
const views = {};

address.onchange = () => {
  const name = Object.hasOwn(TABS, address.get("tab")) ? address.get("tab") : "summary";
  const [view, focused] = [(views[name] ??= TABS[name]()), document.activeElement];
  byId("tip").hidden = true;
  byId("detail").hidden = !WITH_PANEL.includes(name);
  if (!view.isConnected) {
    byId("view").replaceChildren(view);
    byId("view").scrollTop = 0;
  }
  for (const tab of byId("tabs").children) tab.ariaSelected = tab.id === `tab-${name}`;
  view.update();
  updatePanel();
  redrawAll();
  // If what had the focus is gone, it goes to what was chosen.
  if (focused !== document.body && !document.activeElement.matches("main *, aside:not([hidden]) *, header *")) {
    (document.querySelector("aside:not([hidden]) #step-name, main tr.chosen") ?? byId(`tab-${name}`)).focus({ preventScroll: true });
  }
};

const { machine, replicas } = data.result;
const copies = replicas ? `, ${counted(replicas, "replica")} (one is shown)` : "";
byId("subtitle").textContent = `${machine.name}: ${counted(machine.ipus, "IPU")} of ${counted(machine.tiles_per_ipu, "tile")}${copies}`;
byId("tabs").append(...Object.keys(TABS).map((tab) =>
  button(`tab-${tab}`, tab[0].toUpperCase() + tab.slice(1), () => address.go({ tab }), { role: "tab" })));
addEventListener("keydown", (event) => event.key === "Escape" && choose(null));
address.onchange();
