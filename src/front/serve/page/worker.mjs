// A service worker, for browsers that have no other way to show a notification. It handles no requests.

self.addEventListener("notificationclick", (event) => {
  event.notification.close();
  // The token is kept by a tab, so one that is open is better than a new one.
  const tabs = self.clients.matchAll({ type: "window", includeUncontrolled: true });
  const address = event.notification.data;
  const lead = ([tab]) => {
    tab?.postMessage(address);
    return tab ? tab.focus() : self.clients.openWindow(address);
  };
  event.waitUntil(tabs.then(lead));
});
