// Firefox applies its own settings for automation, but only once it has started.
// These keep it off the network from the first moment.

// Telemetry and studies
user_pref("datareporting.policy.dataSubmissionEnabled", false);
user_pref("datareporting.healthreport.uploadEnabled", false);
user_pref("datareporting.usage.uploadEnabled", false);
user_pref("toolkit.telemetry.server", "data:,");
user_pref("app.normandy.enabled", false);

// Updates
user_pref("app.update.disabledForTesting", true);
user_pref("extensions.update.enabled", false);
user_pref("extensions.systemAddon.update.enabled", false);
user_pref("extensions.getAddons.cache.enabled", false);
user_pref("media.gmp-manager.updateEnabled", false);
user_pref("browser.safebrowsing.provider.mozilla.updateURL", "");
// Firefox heeds this one only with MOZ_REMOTE_SETTINGS_DEVTOOLS=1.
user_pref("services.settings.server", "data:,#remote-settings-dummy/v1");

// Other background requests
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
user_pref("network.trr.mode", 5);
user_pref("dom.push.connection.enabled", false);
user_pref("browser.region.network.url", "");
user_pref("browser.newtabpage.enabled", false);
user_pref("browser.startup.page", 0);
user_pref("browser.startup.homepage_override.mstone", "ignore");
