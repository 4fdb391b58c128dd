// Pointing at a line lights up the boxes that came from it, and the other way round. A click scrolls to them.
const kin = (event) => {
  const item = event.target.closest("[data-line]");
  if (!item) return [];
  return [...item.closest("section").querySelectorAll(`[data-line="${item.dataset.line}"]`)];
};
document.addEventListener("mouseover", (event) => {
  for (const item of document.querySelectorAll(".lit")) item.classList.remove("lit");
  for (const item of kin(event)) item.classList.add("lit");
});
document.addEventListener("click", (event) => {
  const inPicture = Boolean(event.target.closest("svg"));
  const other = kin(event).find((item) => Boolean(item.closest("svg")) !== inPicture);
  if (other && getSelection().isCollapsed) {
    other.closest("details")?.setAttribute("open", "");
    other.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "smooth" });
  } else if (inPicture) {
    event.target.closest(".picture").classList.toggle("zoomed");
  }
});
